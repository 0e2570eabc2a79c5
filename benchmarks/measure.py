"""Time and memory of competing jobs (Linux only), and tables of them."""

import ctypes
import gc
import threading
import time
from pathlib import Path
from typing import Any, NamedTuple


class Run(NamedTuple):
    """The best time, the most private memory beyond that at the start, and the last result."""

    seconds: float
    gigabytes: float
    result: Any


def private_gigabytes():
    """What the process holds, without the files that it has mapped."""
    lines = Path("/proc/self/status").read_text().splitlines()
    return next(int(line.split()[1]) for line in lines if line.startswith("RssAnon")) * 1024 / 1e9


def watched(job):
    """One run with its peak memory, from a process that has given back all that it can."""
    gc.collect()
    ctypes.CDLL(None).malloc_trim(0)
    readings, done = [private_gigabytes()], threading.Event()

    def watch():
        while not done.wait(0.005):
            readings.append(private_gigabytes())

    (watcher := threading.Thread(target=watch)).start()
    started = time.perf_counter()
    try:
        result = job()
    finally:
        done.set()
        watcher.join()
    return Run(time.perf_counter() - started, max(readings) - readings[0], result)


def race(jobs, repeats):
    """Each job's `Run`. The repeats are interleaved, so that a slow spell hits all alike."""
    runs = {name: watched(job) for name, job in jobs.items()}
    for _ in range(repeats - 1):
        for name, job in jobs.items():
            started = time.perf_counter()
            job()
            seconds = min(runs[name].seconds, time.perf_counter() - started)
            runs[name] = runs[name]._replace(seconds=seconds)
    return runs


def row(*cells):
    print(f"| {' | '.join(map(str, cells))} |", flush=True)


def header(*columns):
    print()
    row(*columns)
    print("|---" * len(columns) + "|")
