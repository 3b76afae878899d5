"""Records a model's kernels for each shape as a CUDA graph. A replay is one launch in place of hundreds."""

import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import torch
from torch import Tensor

from tutelage_core.errors import first_line

Tensors = tuple[Tensor, ...]
Forward = Callable[[Tensor], Tensors]


class NotRecordableError(Exception):
    """The model waits for the GPU, or copies to it, in the middle of its work."""


class CudaGraphs:
    """Takes inputs on the CPU. Graphs share their memory, so a result holds only until the next call."""

    def __init__(self, forward: Forward) -> None:
        self._forward = forward
        self._graphs: dict[torch.Size, tuple[torch.cuda.CUDAGraph, Tensor, Tensors]] = {}
        self._stream = torch.cuda.Stream()

    def __call__(self, inputs: Tensor) -> Tensors:
        if inputs.shape not in self._graphs:
            self._record(inputs.cuda())
        graph, fixed, results = self._graphs[inputs.shape]
        fixed.copy_(inputs)
        graph.replay()
        return results

    def _record(self, inputs: Tensor) -> None:
        self._stream.wait_stream(torch.cuda.current_stream())
        # The outer context also restores the stream when a recording breaks off.
        with torch.cuda.stream(self._stream):
            self._forward(inputs)  # libraries set themselves up on first use, which cannot be recorded
            self._stream.synchronize()
            graph = torch.cuda.CUDAGraph()
            # A pool ends with its last graph, so one that a failed recording began cannot be used again.
            pool = next((recorded.pool() for recorded, _, _ in self._graphs.values()), None)
            try:
                with (
                    torch.cuda.graph(graph, pool, self._stream, capture_error_mode="thread_local"),
                    _refusing_to_wait(),
                ):
                    results = self._forward(inputs)
            except torch.OutOfMemoryError:
                raise
            except RuntimeError as error:
                cause = error.__context__ or error  # ending a spoilt recording fails too
                raise NotRecordableError(first_line(cause)) from error
        self._graphs[inputs.shape] = graph, inputs, results


@contextmanager
def _refusing_to_wait() -> Iterator[None]:
    """Has torch raise before a wait for the GPU reaches CUDA.

    CUDA would void the recording, after which torch's allocator stays in it (pytorch PR 180395).
    """
    with warnings.catch_warnings(action="ignore"):  # that the mode does not see every wait
        torch.cuda.set_sync_debug_mode("error")
    try:
        yield
    finally:
        torch.cuda.set_sync_debug_mode("default")
