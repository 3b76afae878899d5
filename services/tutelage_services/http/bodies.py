"""Request and reply bodies: limits, media types, and noticing that a caller has hung up."""

import asyncio
import re
import time
from collections.abc import AsyncIterator, Coroutine
from contextlib import asynccontextmanager
from itertools import islice
from typing import Any, TypeVar

from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response

from tutelage_core.errors import MediaTypeError, OverloadedError, TooLargeError
from tutelage_proto import codec
from tutelage_services.service import Service

T = TypeVar("T")

_MSGPACK_NAMES = (codec.MSGPACK, "application/x-msgpack", "application/vnd.msgpack")
_SMALL_BODY = 64 * 1024
_FULL_BODIES = 8
_STALLED_SECONDS = 1.0
# A quote inside a JSON string is escaped, so these match only the names of fields.
_FIRST_ROW = re.compile(rb'_ids"\s*+:\s*+\[\s*+\[')
_SHAPE = re.compile(rb'"shape"\s*+:\s*+\[\s*+\d++\s*+,\s*+(\d{1,12})')


class _Upload:
    """A body on its way in. It has stalled if the last `_SMALL_BODY` bytes are long in coming."""

    def __init__(self) -> None:
        self.size = 0
        self.timeout = asyncio.timeout(None)
        self._moved_at = time.monotonic()

    def grow(self, size: int) -> None:
        if (self.size + size) // _SMALL_BODY > self.size // _SMALL_BODY:
            self._moved_at = time.monotonic()
        self.size += size

    @property
    def stalled(self) -> bool:
        return time.monotonic() - self._moved_at > _STALLED_SECONDS


class Intake:
    """Reads bodies within the limit for one, and within a limit for all that are held at once."""

    def __init__(self, service: Service) -> None:
        self._service = service
        self._limit = service.capacity.max_body_bytes
        self._held = 0
        self._uploads: set[_Upload] = set()

    @asynccontextmanager
    async def accept(self, request: Request) -> AsyncIterator[bytes]:
        """Yield the body. A drain waits for the block to end."""
        declared = int(request.headers.get("content-length", self._limit))
        if declared > self._limit:
            raise self.too_large()
        self._service.check_room(request.state.caller, large=declared > _SMALL_BODY)
        self._service.active += 1
        upload = _Upload()
        try:
            yield await self._read(request, upload)
        finally:
            self._held -= upload.size
            self._service.active -= 1

    async def _read(self, request: Request, upload: _Upload) -> bytes:
        parts = []
        self._uploads.add(upload)
        try:
            async with upload.timeout:
                async for part in request.stream():
                    parts.append(part)
                    upload.grow(len(part))
                    self._held += len(part)
                    if upload.size > self._limit:
                        raise self.too_large()
                    if upload.size > _SMALL_BODY and not self._make_room():
                        raise _crowded()
        except TimeoutError:
            raise _crowded() from None
        finally:
            self._uploads.discard(upload)
        return b"".join(parts)

    def _make_room(self) -> bool:
        """Uploads that have stalled give way to one that is moving."""
        excess = self._held - _FULL_BODIES * self._limit
        for upload in self._uploads if excess > 0 else ():
            if upload.stalled:
                excess -= upload.size
                if not upload.timeout.expired():
                    upload.timeout.reschedule(0)
        return excess <= 0

    def decode(self, body: bytes, media_type: str) -> Any:
        rows, ids = self._service.capacity.max_rows, self._service.capacity.max_row_ids
        if media_type == codec.JSON and len(body) > ids:
            self._service.check_ids(_stated_width(body))
        try:
            # Token ids, their types and their mask have a list each for every row.
            return codec.decode(body, media_type, max_items=3 * rows + 128, max_list=ids)
        except TooLargeError as error:
            raise TooLargeError(
                f"{error} The limit is {rows:,} rows a request and {ids:,} ids a row. Send it in parts."
            ) from None

    def too_large(self) -> TooLargeError:
        return TooLargeError(f"The body is larger than the limit of {self._limit:,} bytes. Send it in parts.")


def request_type(request: Request) -> str:
    name = _bare(request.headers.get("content-type") or codec.JSON)
    if request.headers.get("content-encoding", "identity").lower() != "identity":
        raise MediaTypeError("Compressed bodies are not accepted here. Send it with no Content-Encoding.")
    if name in _MSGPACK_NAMES:
        return codec.MSGPACK
    if name != codec.JSON:
        raise MediaTypeError(f"Set Content-Type to {codec.JSON} or {codec.MSGPACK}.")
    return codec.JSON


def reply_type(request: Request) -> str:
    """What Accept prefers; where it names neither of ours, the type of the request."""
    best, best_weight = None, 0.0
    for offer in request.headers.get("accept", "").split(","):
        name = _bare(offer)
        if name == codec.JSON or name in _MSGPACK_NAMES:
            try:
                weight = float(offer.partition("q=")[2] or 1)
            except ValueError:
                weight = 1
            if weight > best_weight:
                best, best_weight = name, weight
    name = best or _bare(request.headers.get("content-type", ""))
    return codec.MSGPACK if name in _MSGPACK_NAMES else codec.JSON


def reply(request: Request, message: object, status: int = 200) -> Response:
    media_type = reply_type(request)
    return Response(codec.encode(message, media_type), status, media_type=media_type)


async def unless_hung_up(request: Request, work: Coroutine[Any, Any, T]) -> T:
    """Await `work`, cancelling it if the caller goes away. The body must have been read."""
    task = asyncio.current_task()
    assert task is not None
    hung_up = False

    async def watch() -> None:
        nonlocal hung_up
        while (await request.receive())["type"] != "http.disconnect":
            pass
        hung_up = True
        task.cancel()

    watcher = asyncio.create_task(watch())
    try:
        return await work
    except asyncio.CancelledError:
        if hung_up and not task.uncancel():
            raise ClientDisconnect from None
        raise
    finally:
        watcher.cancel()


def _stated_width(body: bytes) -> int:
    """The ids in a row, as far as JSON tells unparsed. Parsing millions would hold up every other caller."""
    widths = [int(shape[1]) for shape in islice(_SHAPE.finditer(body), 8)]
    for row in islice(_FIRST_ROW.finditer(body), 2):
        widths.append(body.count(b",", row.end(), body.find(b"]", row.end())) + 1)
    return max(widths, default=0)


def _crowded() -> OverloadedError:
    return OverloadedError("Too many large requests. Try again after the time in Retry-After.")


def _bare(media_type: str) -> str:
    return media_type.partition(";")[0].strip().lower()
