"""How a server listens and what it accepts. Light enough for the command line to import."""

from dataclasses import dataclass, field
from pathlib import Path


@dataclass(frozen=True)
class Capacity:
    max_rows: int = 4096
    max_body_bytes: int = 16 * 2**20
    queue_rows: int = 8192
    cache_rows: int = 200_000
    hung_seconds: float = 120


@dataclass(frozen=True)
class FallbackOptions:
    urls: tuple[str, ...]
    threshold: float | None = None
    api_key: str | None = field(default=None, repr=False)
    ca_file: Path | None = None
    timeout: float = 10


@dataclass(frozen=True)
class ServerOptions:
    host: str = "127.0.0.1"
    port: int = 8000
    api_key: str | None = field(default=None, repr=False)
    keys_file: Path | None = None
    tls_cert: Path | None = None
    tls_key: Path | None = None
    drain_seconds: float = 120
    access_log: bool = False
    capacity: Capacity = Capacity()
    fallback: FallbackOptions | None = None
