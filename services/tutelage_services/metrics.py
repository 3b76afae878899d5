"""Prometheus metrics. Each server has a registry of its own, and no label holds a user's text."""

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector

_SECONDS = (0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 120)
_MAX_CALLERS = 256


class Metrics:
    def __init__(self) -> None:
        self.registry = CollectorRegistry()
        ProcessCollector(registry=self.registry)
        self.requests = self._counter("requests", "Requests answered.", "route", "status")
        self.errors = self._counter("errors", "Error replies.", "code")
        self.engine_rows = self._counter("engine_rows", "Rows that the engine computed.")
        self.tokens = self._counter("tokens", "Tokens that the engine computed, without padding.")
        self.padding = self._counter("padding_tokens", "Padding in the engine's batches.")
        self.batches = self._counter("batches", "Batches that the engine ran.")
        self.cache_hits = self._counter("cache_hits", "Rows answered from the cache or by an equal row.")
        self.dropped = self._counter("dropped_rows", "Queued rows dropped because nobody waited any more.")
        self.fallback_rows = self._counter("fallback_rows", "Unsure rows, by who answered.", "answered_by")
        self.queue_rows = self._gauge("queue_rows", "Tokenised rows waiting for the engine.")
        self.padding_share = self._gauge("padding_share", "Share of padding in all batches so far.")
        stages = Histogram(
            "tutelage_stage_seconds", "Latency by stage.", ["stage"], registry=self.registry, buckets=_SECONDS
        )
        self.tokenize_seconds = stages.labels("tokenize")
        self.queue_seconds = stages.labels("queue")
        self.engine_seconds = stages.labels("engine")
        self.request_seconds = stages.labels("request")
        self._rows = self._counter("rows", "Rows answered.", "caller")
        self._callers: dict[str, Counter] = {}
        self._real = self._padded = 0

    def count_rows(self, caller: str, rows: int) -> None:
        """Callers come and go for days, so only the latest keep a series."""
        series = self._callers.pop(caller, None) or self._rows.labels(caller)
        self._callers[caller] = series
        series.inc(rows)
        if len(self._callers) > _MAX_CALLERS:
            oldest = next(iter(self._callers))
            del self._callers[oldest]
            self._rows.remove(oldest)

    def count_batch(self, lengths: list[int], seconds: float) -> None:
        real, padded = sum(lengths), len(lengths) * max(lengths)
        self._real += real
        self._padded += padded
        self.batches.inc()
        self.engine_rows.inc(len(lengths))
        self.tokens.inc(real)
        self.padding.inc(padded - real)
        self.padding_share.set(1 - self._real / self._padded if self._padded else 0)
        self.engine_seconds.observe(seconds)

    def _counter(self, name: str, meaning: str, *labels: str) -> Counter:
        return Counter(f"tutelage_{name}", meaning, labels, registry=self.registry)

    def _gauge(self, name: str, meaning: str) -> Gauge:
        return Gauge(f"tutelage_{name}", meaning, registry=self.registry)
