"""The device, the threads and the number format that training runs in."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch

from tutelage_core.errors import UsageError
from tutelage_trainer.training.settings import Compute, TrainingPrecision

_DTYPES = {"fp32": torch.float32, "bf16": torch.bfloat16, "fp16": torch.float16}


def find_device(compute: Compute) -> str:
    if compute.device == "cuda" and not torch.cuda.is_available():
        raise UsageError(
            f"--device cuda was asked for, but torch {torch.__version__} finds no usable GPU. "
            "Install a CUDA build of torch and a driver for it, or pass --device cpu."
        )
    return "cuda" if compute.device != "cpu" and torch.cuda.is_available() else "cpu"


@contextmanager
def seeded(seed: int, device: str, threads: int) -> Iterator[None]:
    """Leave the caller's random state and threads as they were."""
    before = torch.get_num_threads()
    torch.set_num_threads(threads)
    try:
        with torch.random.fork_rng([0] if device == "cuda" else []):
            torch.manual_seed(seed)
            yield
    finally:
        torch.set_num_threads(before)


class MixedPrecision:
    def __init__(self, device: str, precision: TrainingPrecision) -> None:
        self.device = device
        self.precision = self._fastest() if precision == "auto" else precision
        if self.precision == "fp16" and self.device == "cpu":
            raise UsageError("--precision fp16 needs a GPU. On a CPU pass auto, fp32 or bf16.")
        if self.precision == "bf16" and self.device == "cuda" and not torch.cuda.is_bf16_supported():
            raise UsageError("This GPU has no bf16. Pass --precision fp16.")
        self.scaler = torch.amp.GradScaler(self.device, enabled=self.precision == "fp16")

    def autocast(self) -> torch.autocast:
        return torch.autocast(self.device, _DTYPES[self.precision], enabled=self.precision != "fp32")

    def _fastest(self) -> str:
        # Emulated bf16 is several times slower than fp32, so it takes real instructions to pay.
        if self.device == "cuda":
            return "bf16" if torch.cuda.is_bf16_supported(including_emulation=False) else "fp16"
        features = torch.cpu.get_capabilities()
        return "bf16" if features.get("amx_bf16") or features.get("avx512_bf16") else "fp32"
