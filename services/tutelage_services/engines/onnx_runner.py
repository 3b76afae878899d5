"""Runs a graph in ONNX Runtime, on the device that was asked for and on no other."""

import os
import sys
from collections.abc import Sequence
from contextlib import redirect_stdout
from pathlib import Path
from typing import Any

import numpy as np

from tutelage_core.errors import ModelError
from tutelage_core.onnx_runtime import onnxruntime
from tutelage_services.engines import feeds
from tutelage_services.engines.base import Encoded, Outputs
from tutelage_services.engines.faults import CudaFaultError, failure

CUDA = "CUDAExecutionProvider"
_TYPES = {"tensor(int64)": np.int64, "tensor(int32)": np.int32, "tensor(bool)": np.bool_}


class CudaError(ModelError):
    """CUDA was asked for and does not load."""


def open_session(graph: Path | bytes, device: str, threads: int) -> Any:
    """ONNX Runtime lists CUDA even where it cannot load, and then goes on with the CPU; this does not."""
    runtime = onnxruntime()
    options = runtime.SessionOptions()
    options.intra_op_num_threads = threads
    options.log_severity_level = 3
    # Shapes differ from batch to batch, and a plan would be kept for each of them.
    options.enable_mem_pattern = False
    # Spinning threads gain nothing that shows, and starve the tokenizer and a trainer on the same cores.
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    providers = ["CPUExecutionProvider"] if device == "cpu" else [(CUDA, {"use_tf32": 0})]
    if device == "cuda":
        if CUDA not in runtime.get_available_providers():
            raise CudaError("this ONNX Runtime is the CPU build")
        # From compute capability 9.0 it would choose cuDNN's attention, which builds a plan for each shape.
        os.environ.setdefault("ORT_ENABLE_CUDNN_FLASH_ATTENTION", "0")
        with redirect_stdout(sys.stderr):  # it prints what it cannot load, and stdout may carry results
            runtime.preload_dlls()
    try:
        session = runtime.InferenceSession(graph, options, providers, enable_fallback=False)
    except Exception as error:  # ONNX Runtime's errors share no narrower base
        explained = failure("ONNX Runtime", error)
        if isinstance(explained, CudaFaultError):
            raise CudaError(f"ONNX Runtime's CUDA provider did not start ({str(error).strip()})") from error
        raise explained from error
    if device == "cuda" and CUDA not in session.get_providers():
        raise CudaError("ONNX Runtime could not load its CUDA provider, and has printed what it lacks")
    return session


class OnnxRunner:
    """Takes the tuned graph, or any classifier with the inputs of a transformers model."""

    def __init__(self, session: Any, pad_id: int, position_pad: int | None = None) -> None:
        self._session = session
        self._pad_id, self._position_pad = pad_id, position_pad
        self._inputs: dict[str, Any] = {
            each.name: _TYPES.get(each.type, np.float32) for each in session.get_inputs()
        }
        outputs = [each.name for each in session.get_outputs()]
        self._outputs = ["logits" if "logits" in outputs else outputs[0], *{"features"}.intersection(outputs)]

    def __call__(self, rows: Sequence[Encoded]) -> Outputs:
        is_tuned = "slots" in self._inputs
        arrays = feeds.packed(rows, self._position_pad) if is_tuned else feeds.padded(rows, self._pad_id)
        inputs = {name: arrays[name].astype(dtype, copy=False) for name, dtype in self._inputs.items()}
        try:
            results = self._session.run(self._outputs, inputs)
        except Exception as error:
            raise failure("ONNX Runtime", error) from error
        return Outputs(*(np.asarray(result, np.float32) for result in results))
