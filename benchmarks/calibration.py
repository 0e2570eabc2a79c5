"""Coverage, size and power of the default options over a grid of designs.

python benchmarks/calibration.py [PATTERN] [--share S]
"""

import argparse
import re
import sys
import time

from designs import settings

import mlnet

COVERAGES = ["connection", "L1_1", "positions", "regions", "covariates"]
BANDS = {
    "A": dict.fromkeys(COVERAGES, (0.93, 0.97)) | {"size": (0.03, 0.07), "power": (0.85, 1)},
    "B": dict.fromkeys(COVERAGES, (0.92, 0.98)) | {"size": (0.02, 0.09), "power": (0.8, 1)},
}
BANDS |= {"C": BANDS["A"], "D": BANDS["B"], "E": BANDS["B"], "F": BANDS["B"]}
COLUMNS = [*COVERAGES, "size", "power", "unanswered"]


def cell(table, quantity, bands):
    """A rate with its Monte Carlo error, in bold if it is more than two of them off its band."""
    if quantity not in table.index:
        return "", False
    rate, error = table.loc[quantity, ["rate", "mc_error"]]
    # Draws that all agree still leave the rate uncertain.
    error = error or 1 / table.draws[quantity]
    low, high = bands.get(quantity, (0.0, 1.0))
    missed = rate + 2 * error < low or rate - 2 * error > high
    text = f"{rate:.2f}" if quantity == "unanswered" else f"{rate:.3f} ({error:.3f})"
    text = text.replace("0.", ".")
    return (f"**{text}**" if missed else text), missed


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("pattern", nargs="?", default="", help="run the rows that match this")
    parser.add_argument("--share", type=float, default=1.0, help="of each row's number of draws")
    arguments = parser.parse_args()
    print("| group | setting | family | method | draws | " + " | ".join(COLUMNS) + " |")
    print("|---" * (5 + len(COLUMNS)) + "|")
    misses, started = 0, time.perf_counter()
    for setting in settings():
        labels = [setting.group, setting.name, setting.family, setting.method]
        if not re.search(arguments.pattern, " ".join(labels)):
            continue
        draws = max(2, round(arguments.share * setting.draws))
        table = mlnet.monte_carlo(**setting.arguments(), draws=draws, disp=sys.stderr.isatty())
        table = table.filter(setting.quantities or table.index, axis=0)
        bands = BANDS.get(setting.group, {}) | setting.bands
        cells, missed = zip(*(cell(table, quantity, bands) for quantity in COLUMNS), strict=True)
        misses += sum(missed)
        print("| " + " | ".join([*labels, str(draws), *cells]) + " |", flush=True)
    print(f"\n{misses} figures off their bands; {time.perf_counter() - started:.0f} s")
    return bool(misses)


if __name__ == "__main__":
    sys.exit(main())
