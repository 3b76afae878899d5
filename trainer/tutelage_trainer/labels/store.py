"""Every answer of one teacher, on disk, so that no row is labelled twice.

One SQLite file serves a fingerprint and a length limit. Rows are keyed by a hash, so it holds no text.
"""

import json
import sqlite3
import threading
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from hashlib import blake2b
from pathlib import Path
from typing import Any, Literal, NamedTuple

from filelock import FileLock

from tutelage_core.errors import FormatError, StorageError
from tutelage_core.leases import Lease
from tutelage_core.storage import cache_dir, check_format

FORMAT_VERSION = 1
Output = Literal["logits", "features"]  # little-endian float32, and float16

_SCHEMA = f"""
BEGIN IMMEDIATE;
CREATE TABLE logits (key BLOB PRIMARY KEY, value BLOB NOT NULL, tokens INTEGER NOT NULL) WITHOUT ROWID;
CREATE TABLE features (key BLOB PRIMARY KEY, value BLOB NOT NULL, tokens INTEGER NOT NULL);
CREATE TABLE facts (name TEXT PRIMARY KEY, value NOT NULL);
PRAGMA user_version = {FORMAT_VERSION};
COMMIT;
"""
_KEYS_A_QUERY = 900


class Stored(NamedTuple):
    value: bytes
    tokens: int


def store_key(text: str, pair: str | None) -> bytes:
    return blake2b(json.dumps([text, pair]).encode(), digest_size=16).digest()


def store_path(fingerprint: str, max_tokens: int) -> Path:
    # The fingerprint comes from a server, so it is hashed before it names a file.
    return (
        cache_dir()
        / "labels"
        / f"{blake2b(fingerprint.encode(), digest_size=12).hexdigest()}-{max_tokens}.sqlite"
    )


class LabelStore:
    """Safe to share between threads and processes. The first write of a row wins."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._lock = threading.Lock()
        with _explained(path):
            path.parent.mkdir(parents=True, exist_ok=True)
            self._lease = Lease(path)
            self._db = sqlite3.connect(path, timeout=600, check_same_thread=False)
            # Turning on the write-ahead log fails, and does not wait, when two processes do it at once.
            with FileLock(path.parent / ".opening.lock"):
                version = self._db.execute("PRAGMA user_version").fetchone()[0]
                check_format(f"The label store {path}", version or FORMAT_VERSION, FORMAT_VERSION)
                self._db.execute("PRAGMA journal_mode = WAL")
                self._db.execute("PRAGMA synchronous = NORMAL")
                if not version:
                    self._db.executescript(_SCHEMA)

    def has(self, output: Output, keys: Sequence[bytes]) -> set[bytes]:
        return {key for (key,) in self._select("key", output, keys)}

    def get(self, output: Output, keys: Sequence[bytes]) -> dict[bytes, Stored]:
        return {key: Stored(*rest) for key, *rest in self._select("key, value, tokens", output, keys)}

    def put(self, output: Output, rows: dict[bytes, Stored]) -> None:
        with self._transaction():
            self._db.executemany(
                f"INSERT OR IGNORE INTO {output} VALUES (?, ?, ?)", [(key, *row) for key, row in rows.items()]
            )

    @property
    def tokens_per_second(self) -> float | None:
        """The teacher's speed when it was last timed, for runs that ask it nothing."""
        with self._transaction():
            row = self._db.execute("SELECT value FROM facts WHERE name = 'tokens_per_second'").fetchone()
        return float(row[0]) if row else None

    @tokens_per_second.setter
    def tokens_per_second(self, rate: float) -> None:
        with self._transaction():
            self._db.execute("INSERT OR REPLACE INTO facts VALUES ('tokens_per_second', ?)", [rate])

    def close(self) -> None:
        with self._lock:
            self._db.close()
        self._lease.release()

    def _select(self, columns: str, output: Output, keys: Sequence[bytes]) -> Iterator[Any]:
        for start in range(0, len(keys), _KEYS_A_QUERY):
            some = keys[start : start + _KEYS_A_QUERY]
            query = f"SELECT {columns} FROM {output} WHERE key IN ({','.join('?' * len(some))})"
            with self._transaction():
                rows = self._db.execute(query, some).fetchall()
            yield from rows

    @contextmanager
    def _transaction(self) -> Iterator[None]:
        with self._lock, _explained(self.path), self._db:
            yield


def describe(path: Path) -> dict[str, int]:
    """The rows in a store, and the teacher's tokens that they cost."""
    with _explained(path), closing(sqlite3.connect(f"{path.resolve().as_uri()}?mode=rw", uri=True)) as db:
        check_format(
            f"The label store {path}", db.execute("PRAGMA user_version").fetchone()[0], FORMAT_VERSION
        )
        rows, tokens = db.execute("SELECT count(*), total(tokens) FROM logits").fetchone()
    return {"rows": rows, "tokens": int(tokens)}


@contextmanager
def _explained(path: Path) -> Iterator[None]:
    try:
        yield
    except (sqlite3.OperationalError, OSError) as error:
        raise StorageError(
            f"Could not use the label store {path}: {error}. Free some space, or set TUTELAGE_CACHE to a "
            "folder that you can write, then run the same command again."
        ) from error
    except sqlite3.DatabaseError as error:
        raise FormatError(
            f"The label store {path} is damaged ({error}). Delete it, and the teacher will be asked again."
        ) from error
