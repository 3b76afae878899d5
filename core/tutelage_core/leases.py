"""Which entries of the cache a running process is using, so that pruning leaves them alone.

Each user locks a file of its own, which the system unlocks however the process ends.
"""

import hashlib
import os
import weakref
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from uuid import uuid4

from filelock import FileLock, Timeout

from tutelage_core.storage import cache_dir


class Lease:
    """Take one before opening or creating `entry`. It lasts until `release`, or until it is collected."""

    def __init__(self, entry: Path) -> None:
        lock = FileLock(_folder(entry) / f"{uuid4().hex}.lease", thread_local=False)
        # A cache that cannot be written cannot be pruned either, and must still be readable.
        with suppress(OSError), _gate(entry):
            _is_leased(entry)  # clears what killed processes left
            lock.acquire()
            os.utime(entry)  # its last use, even if it is only read
        self.release = weakref.finalize(self, lock.release)


@contextmanager
def unused(entry: Path) -> Iterator[bool]:
    """Yield whether nobody is using `entry`. Nobody can start to until the block ends."""
    with _gate(entry):
        yield not _is_leased(entry)


def _folder(entry: Path) -> Path:
    return cache_dir() / "leases" / hashlib.sha256(bytes(entry.resolve())).hexdigest()[:16]


def _gate(entry: Path) -> FileLock:
    _folder(entry).mkdir(parents=True, exist_ok=True)
    return FileLock(_folder(entry) / "gate")


def _is_leased(entry: Path) -> bool:
    leased = False
    for path in _folder(entry).glob("*.lease"):
        try:
            FileLock(path).acquire(blocking=False).lock.release()
            path.unlink(missing_ok=True)
        except Timeout:
            leased = True
    return leased
