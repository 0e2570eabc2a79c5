"""Replace a file all at once, so that a failure leaves the old one whole."""

import os
import shutil
import stat
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import IO


@contextmanager
def replacing(path: str | os.PathLike[str]) -> Iterator[IO[bytes]]:
    """A binary file that takes the place of ``path`` once it has been written without error.

    As with ``open``, a symbolic link is followed, a new file obeys the umask, and a read-only file
    is refused. An existing file keeps its permissions and, where the system allows, its owner.
    """
    if os.path.exists(path) and not os.path.isfile(path):
        # A pipe or a device must not be replaced, and opening a folder gives the usual error.
        with open(path, "wb") as stream:
            yield stream
        return
    target = Path(os.path.realpath(path))
    if not target.parent.is_dir():
        raise FileNotFoundError(f"cannot save to {path}: there is no folder {target.parent}")
    if (exists := os.path.lexists(target)) and not os.access(target, os.W_OK):
        raise PermissionError(f"cannot save to {path}: the file is not writable")
    temporary = target.with_name(f".mlnet-{uuid.uuid4().hex}")
    try:
        # The new contents of a private file must never be readable by others.
        with open(
            temporary, "xb", opener=partial(os.open, mode=0o600 if exists else 0o666)
        ) as file:
            if exists:
                _copy_access(target, temporary)
            yield file
            file.flush()
            os.fsync(file.fileno())
        temporary.replace(target)
    finally:
        temporary.unlink(missing_ok=True)


def _copy_access(old: Path, new: Path) -> None:
    status = old.stat()
    if hasattr(os, "chown"):
        # Anyone in the group may set it, but only the superuser may set the owner.
        with suppress(OSError):
            os.chown(new, -1, status.st_gid)
            os.chown(new, status.st_uid, -1)
    # Some file systems have no permissions to set.
    with suppress(OSError):
        shutil.copystat(old, new)
        if new.stat().st_gid != status.st_gid:
            # The old group's rights were not meant for this one.
            new.chmod(stat.S_IMODE(status.st_mode) & ~stat.S_IRWXG)
