"""Tells apart what a backend's error is about: memory, the GPU, or the model."""

import re

from tutelage_core.errors import EngineError, first_line

_OUT_OF_MEMORY = re.compile(r"(failed to|can't) allocate|out of memory|alloc_failed|bad[_ ]alloc", re.I)
_OF_CUDA = re.compile(r"(CUDA|cuBLAS|cuDNN)( driver)? (error|failure)|(CUBLAS|CUDNN)_STATUS|cudaError", re.I)


class CudaFaultError(EngineError):
    """The GPU or its driver failed. That may pass, so it says nothing lasting about the model."""


def failure(library: str, error: Exception) -> MemoryError | EngineError:
    """The libraries' own error types do not draw these lines, so their messages are read."""
    message = str(error).strip()
    if isinstance(error, MemoryError) or _OUT_OF_MEMORY.search(message):
        return MemoryError(message)
    if _OF_CUDA.search(message):
        return CudaFaultError(f"{library} failed on the GPU: {first_line(error)}")
    return EngineError(f"{library} failed: {message}")
