"""A fault of the GPU may pass, so it is never stored as a verdict on the model."""

import pytest

from tutelage_core.errors import EngineError
from tutelage_services.engines import torch_runner
from tutelage_services.engines.faults import CudaFaultError, failure
from tutelage_services.preparation.transformer import TransformerEngine
from tutelage_services.settings import EngineOptions

OPTIONS = EngineOptions(device="cpu", backend="torch", precision="fp32", threads=1)


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("TUTELAGE_CACHE", str(tmp_path))


def fail_once(monkeypatch, message):
    """The first batch of several rows fails; the original, which runs row by row, does not."""
    errors, run = [RuntimeError(message)], torch_runner._call

    def flaky(model, device, inputs):
        if inputs.shape[1] > 1 and errors:
            raise errors.pop()
        return run(model, device, inputs)

    monkeypatch.setattr(torch_runner, "_call", flaky)


@pytest.mark.parametrize(
    ("message", "kind"),
    [("CUDA error: unspecified launch failure", CudaFaultError), ("CUDA out of memory.", MemoryError)],
)
def test_the_start_after_a_passing_fault_is_as_if_there_had_been_none(
    teacher_dir, monkeypatch, caplog, message, kind
):
    fail_once(monkeypatch, message)
    with pytest.raises(kind, match=message):
        TransformerEngine(str(teacher_dir), OPTIONS)
    with caplog.at_level("INFO", "tutelage"):
        TransformerEngine(str(teacher_dir), OPTIONS)
    assert "passed the parity check" in caplog.text and "equally long" not in caplog.text


def test_an_error_of_the_model_is_still_a_verdict(teacher_dir, monkeypatch, caplog):
    fail_once(monkeypatch, "Cannot handle batch sizes > 1")
    with caplog.at_level("INFO", "tutelage"):
        TransformerEngine(str(teacher_dir), OPTIONS)
    assert "It batches equally long rows only" in caplog.text


@pytest.mark.parametrize(
    ("message", "kind"),
    [
        ("CUDA error: CUBLAS_STATUS_EXECUTION_FAILED when calling cublasGemmEx", CudaFaultError),
        ("cuDNN error: CUDNN_STATUS_INTERNAL_ERROR", CudaFaultError),
        ("[ONNXRuntimeError] : 1 : FAIL : CUDA failure 999: unknown error ; GPU=0", CudaFaultError),
        ("CUBLAS failure 3: CUBLAS_STATUS_ALLOC_FAILED", MemoryError),
        ("DefaultCPUAllocator: can't allocate memory", MemoryError),
        ("\"fft_cuda\" not implemented for 'Half'", EngineError),
    ],
)
def test_errors_are_told_apart(message, kind):
    assert type(failure("torch", RuntimeError(message))) is kind
