"""Replicas of one teacher: spread the load, leave a dead one and take it back, wait out an outage."""

import asyncio
import logging
import random
import time
from collections.abc import Sequence
from typing import Any

from tenacity import AsyncRetrying, RetryCallState, retry_if_exception_type

from tutelage_core.errors import TeacherChangedError, UnavailableError, UsageError
from tutelage_core.progress import duration
from tutelage_proto import codec
from tutelage_proto.messages import Info
from tutelage_proto.replica import Replica, Setback

log = logging.getLogger("tutelage")

_FIRST_CONTACT_SECONDS = 5
_LONGEST_BACKOFF = 3.0
_PROBE_SECONDS = 1.0


class UnreachableError(UnavailableError):
    """Nothing has ever answered at the URL, which is most likely the user's mistake."""

    exit_code = 2


class Replicas:
    def __init__(self, replicas: Sequence[Replica], wait: float) -> None:
        self._replicas = list(replicas)
        self._names = ", ".join(replica.name for replica in replicas)
        self._wait = wait
        self._probes: dict[Replica, asyncio.Task[None]] = {}
        self._fingerprint: str | None = None
        self._answered = False
        self._waiting = False
        self._last_success = 0.0

    async def close(self) -> None:
        for probe in self._probes.values():
            probe.cancel()
        await asyncio.gather(*self._probes.values(), return_exceptions=True)
        for replica in self._replicas:
            await replica.close()

    async def meet(self) -> Info:
        """Wait for a first replica, then check that the others serve the same model."""
        info = codec.validate(Info, await self.request("/v1/info"))
        if len(self._replicas) > 1:
            await asyncio.gather(*map(self._compare, self._replicas))
        return info

    async def request(self, route: str, body: bytes | None = None) -> Any:
        started = time.monotonic()
        first_failure: float | None = None

        def out_of_time(state: RetryCallState) -> bool:
            nonlocal first_failure
            first_failure = first_failure or time.monotonic()
            if not self._answered:
                late = time.monotonic() - started >= min(self._wait, _FIRST_CONTACT_SECONDS)
                return late and state.attempt_number >= len(self._replicas)
            # Even with no time to wait, a connection that went stale deserves a second try.
            late = time.monotonic() - max(first_failure, self._last_success) >= self._wait
            return late and state.attempt_number > len(self._replicas)

        retrying = AsyncRetrying(
            retry=retry_if_exception_type(Setback), stop=out_of_time, wait=self._pause, reraise=True
        )
        try:
            return await retrying(self._attempt, route, body)
        except Setback as setback:
            if not self._answered:
                raise UnreachableError(
                    f"No teacher answers at {self._names} ({setback}). "
                    "Check the URL, or start one with `tutelage serve MODEL`."
                ) from None
            raise UnavailableError(
                f"The teacher at {self._names} stayed unavailable for {duration(self._wait)} ({setback}). "
                "Run the same command again when it is back, or allow longer with --wait."
            ) from None

    async def _attempt(self, route: str, body: bytes | None) -> Any:
        replica = min([r for r in self._replicas if r.up] or self._replicas, key=lambda r: r.in_flight)
        # Moving it to the back makes equally loaded replicas take turns.
        self._replicas.remove(replica)
        self._replicas.append(replica)
        try:
            reply = await replica.request(route, body)
        except Setback as setback:
            self._answered |= setback.answered
            if not setback.busy:
                self._leave(replica, setback)
            raise
        self._check_fingerprint(replica, reply)
        self._answered, self._last_success = True, time.monotonic()
        self._take_back(replica)
        return reply

    def _pause(self, state: RetryCallState) -> float:
        setback = state.outcome.exception() if state.outcome else None
        assert isinstance(setback, Setback)
        if not setback.busy and state.attempt_number == 1 and any(r.up for r in self._replicas):
            return 0
        longest = _LONGEST_BACKOFF if self._answered else 0.5
        backoff = min(longest, 0.05 * 2.0 ** min(state.attempt_number, 10))
        return min(setback.pause, self._wait) + backoff * random.uniform(0.5, 1)

    def _check_fingerprint(self, replica: Replica, reply: Any) -> None:
        found = reply.get("fingerprint") if isinstance(reply, dict) else None
        if not found:
            return  # whoever reads a reply that needs one refuses it
        self._fingerprint = self._fingerprint or found
        if found != self._fingerprint:
            raise TeacherChangedError(
                f"The teacher at {replica.name} has the fingerprint {found}, but this run began with "
                f"{self._fingerprint}. Labels of two teachers never mix: serve the same model, precision "
                "and maximum length at every URL, or start a new run."
            )

    async def _compare(self, replica: Replica) -> None:
        try:
            async with asyncio.timeout(_FIRST_CONTACT_SECONDS):
                self._check_fingerprint(replica, await replica.request("/v1/info"))
        except (Setback, TimeoutError) as setback:
            self._leave(replica, Setback(str(setback) or "no answer"))
        except TeacherChangedError as error:
            raise UsageError(f"{self._names} do not serve the same teacher. {error}") from None

    def _leave(self, replica: Replica, setback: Setback) -> None:
        was_up, replica.up = replica.up, False
        if any(other.up for other in self._replicas):
            if was_up:
                log.warning("Leaving the teacher at %s until it answers again (%s).", replica.name, setback)
        elif self._answered and self._wait and not self._waiting:
            self._waiting = True
            level = logging.WARNING if self._fingerprint else logging.INFO
            limit = duration(self._wait)
            log.log(level, "Waiting up to %s for the teacher at %s (%s).", limit, self._names, setback)
        if len(self._replicas) > 1 and (replica not in self._probes or self._probes[replica].done()):
            self._probes[replica] = asyncio.create_task(self._probe(replica))

    def _take_back(self, replica: Replica) -> None:
        if not replica.up and (self._waiting or len(self._replicas) > 1):
            log.info("The teacher at %s is answering.", replica.name)
        replica.up, self._waiting = True, False

    async def _probe(self, replica: Replica) -> None:
        while not replica.up:
            await asyncio.sleep(_PROBE_SECONDS)
            if await replica.healthy("/health/ready"):
                self._take_back(replica)
