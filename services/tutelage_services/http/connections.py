"""Accepts connections, and closes those whose caller has stalled.

uvicorn times only the pause between two requests. We accept the sockets ourselves, so that we can
make room before the process runs out of them, and count those that are still in a TLS handshake.
"""

import asyncio
import socket
import ssl
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

STALL_SECONDS = 30.0
_SLOWEST_UPLOAD = 1024  # bytes a second; a caller that sends less falls behind until it counts as stalled
_LONGEST_HEAD = 2**20
_MOST_CONNECTIONS = 16_384
_SPARE_FILES = 64
_GRACE_SECONDS = 0.5  # for a new caller to send its request, even when we are full
_CLOSED_AT_ONCE = 16


class Connection(HttpToolsProtocol):
    """`since` is when the caller last did its part."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.since = time.monotonic()
        self.ended = asyncio.Event()
        self._in_body = False
        self._head_bytes = 0

    @property
    def awaits_caller(self) -> bool:
        if self.cycle is None or self.transport.get_write_buffer_size():
            return True
        return self.cycle.more_body or self.cycle.response_complete

    @property
    def idle(self) -> bool:
        """Between two requests, which uvicorn times."""
        return self.timeout_keep_alive_task is not None and not self.transport.get_write_buffer_size()

    def data_received(self, data: bytes) -> None:
        if self.idle:
            self.since = time.monotonic()
        if self._in_body:
            self.since = min(time.monotonic(), self.since + len(data) / _SLOWEST_UPLOAD)
        else:
            self._head_bytes += len(data)
        super().data_received(data)
        if self._head_bytes > _LONGEST_HEAD:
            self.transport.abort()

    def on_headers_complete(self) -> None:
        self._in_body, self._head_bytes = True, 0
        super().on_headers_complete()

    def on_message_complete(self) -> None:
        self._in_body = False
        super().on_message_complete()

    def on_response_complete(self) -> None:
        self.since = time.monotonic()
        super().on_response_complete()

    def resume_writing(self) -> None:
        self.since = time.monotonic()
        super().resume_writing()

    def connection_lost(self, exc: Exception | None) -> None:
        self.ended.set()
        super().connection_lost(exc)


class Acceptor:
    def __init__(
        self, listener: socket.socket, connect: Callable[[], Connection], tls: ssl.SSLContext | None
    ) -> None:
        self._listener, self._connect, self._tls = listener, connect, tls
        self._most = most_connections()
        self._open: dict[Connection, asyncio.Task[None]] = {}

    async def run(self) -> None:
        """Until it is cancelled, which leaves the open connections alone."""
        await asyncio.gather(self._accept(), self._watch())

    async def _accept(self) -> None:
        self._listener.setblocking(False)
        while True:
            try:
                accepted, _ = await asyncio.get_running_loop().sock_accept(self._listener)
            except ConnectionError:  # the caller left while it waited
                continue
            except OSError:  # out of files
                await self._make_room()
                continue
            connection = self._connect()
            self._open[connection] = asyncio.create_task(self._hold(connection, accepted))
            await asyncio.sleep(0)  # it must have begun before it can be cancelled
            while len(self._open) > self._most:
                await self._make_room()

    async def _hold(self, connection: Connection, accepted: socket.socket) -> None:
        """Cancelling this closes the connection."""
        try:
            with suppress(OSError):  # a handshake that failed
                loop = asyncio.get_running_loop()
                await loop.connect_accepted_socket(lambda: connection, accepted, ssl=self._tls)
                await connection.ended.wait()
        finally:
            del self._open[connection]
            if connection.transport is not None and not connection.ended.is_set():
                connection.transport.abort()

    async def _watch(self) -> None:
        while True:
            await asyncio.sleep(STALL_SECONDS / 30)
            now = time.monotonic()
            for connection, holder in self._open.items():
                if not connection.awaits_caller:
                    connection.since = now
                elif now - connection.since > STALL_SECONDS and not connection.idle:
                    holder.cancel()

    async def _make_room(self) -> None:
        """Those that have kept us waiting longest go first. One whose answer is being worked on stays."""
        latest = time.monotonic() - _GRACE_SECONDS
        waiting = [each for each in self._open if each.since < latest and each.awaits_caller]
        for connection in sorted(waiting, key=lambda each: each.since)[:_CLOSED_AT_ONCE]:
            self._open[connection].cancel()
        await asyncio.sleep(0.001 if waiting else 0.05)


def most_connections() -> int:
    if sys.platform == "win32":
        return _MOST_CONNECTIONS
    import resource

    files = resource.getrlimit(resource.RLIMIT_NOFILE)[0]
    if files == resource.RLIM_INFINITY:
        return _MOST_CONNECTIONS
    return min(_MOST_CONNECTIONS, max(files - _SPARE_FILES, files // 2))
