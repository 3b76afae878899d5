"""Whether CUDA really works here, asked in ways that import no torch unless torch is the backend."""

import ctypes
import sys

from tutelage_core.errors import first_line
from tutelage_core.onnx_runtime import onnxruntime
from tutelage_services.engines.onnx_runner import CUDA, CudaError, open_session


def gpu_memory() -> int | None:
    """Bytes on the first visible NVIDIA GPU, from its driver; None when there is none."""
    try:
        driver = ctypes.CDLL("nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1")
    except OSError:
        return None
    device, size = ctypes.c_int(), ctypes.c_size_t()
    failed = (
        driver.cuInit(0)
        or driver.cuDeviceGet(ctypes.byref(device), 0)
        or driver.cuDeviceTotalMem_v2(ctypes.byref(size), device)
    )
    return None if failed else size.value


def is_gpu_install() -> bool:
    """The extras differ in their build of ONNX Runtime alone."""
    return CUDA in onnxruntime().get_available_providers()


def cuda_problem(backend: str) -> str | None:
    """Why the backend cannot compute on CUDA, with the fix; None when it just did."""
    problem = _torch_problem() if backend == "torch" else _onnx_problem()
    if problem is None:
        return None
    if gpu_memory() is None:
        return f"{problem}, and no NVIDIA driver reports a GPU. In a container, start it with --gpus all."
    if backend == "torch":
        return f"{problem}. Install a CUDA build of torch that this driver supports."
    return (
        f'{problem}. Use --backend torch, or in the Tutelage checkout run: pip install ".[gpu]" '
        "(uninstall onnxruntime first)."
    )


def _onnx_problem() -> str | None:
    import numpy as np

    from tutelage_core.onnx_graph import Graph

    graph = Graph()
    square = graph.input("square", np.float32, [2, 2])
    graph.output("product", graph.op("MatMul", square, square), np.float32, [2, 2])
    try:
        session = open_session(graph.model().SerializeToString(), "cuda", threads=1)
        session.run(None, {square: np.ones((2, 2), np.float32)})
    except CudaError as error:
        return str(error)
    except Exception as error:  # as when the wheel has no kernels for this GPU
        return f"ONNX Runtime's CUDA provider failed on a first product ({str(error).strip()})"
    return None


def _torch_problem() -> str | None:
    import torch

    try:
        square = torch.ones(2, 2, device="cuda")
        (square @ square).cpu()
    except (AssertionError, RuntimeError) as error:
        return f"torch cannot compute on CUDA ({first_line(error)})"
    return None
