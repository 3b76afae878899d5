"""The device and the number format that fine-tuning runs in."""

import torch

from tutelage_core.errors import UsageError
from tutelage_core.runtime import usable_cores
from tutelage_trainer.finetune.settings import Compute

_DTYPES = {"fp32": torch.float32, "bf16": torch.bfloat16, "fp16": torch.float16}


class Hardware:
    def __init__(self, compute: Compute) -> None:
        if compute.device == "cuda" and not torch.cuda.is_available():
            raise UsageError(
                f"--device cuda was asked for, but torch {torch.__version__} finds no usable GPU. "
                "Install a CUDA build of torch and a driver for it, or pass --device cpu."
            )
        self.device = "cuda" if compute.device != "cpu" and torch.cuda.is_available() else "cpu"
        self.precision = self._fastest() if compute.precision == "auto" else compute.precision
        if self.precision == "fp16" and self.device == "cpu":
            raise UsageError("--precision fp16 needs a GPU. On a CPU pass auto, fp32 or bf16.")
        if self.precision == "bf16" and self.device == "cuda" and not torch.cuda.is_bf16_supported():
            raise UsageError("This GPU has no bf16. Pass --precision fp16.")
        torch.set_num_threads(compute.threads or usable_cores())
        self.scaler = torch.amp.GradScaler(self.device, enabled=self.precision == "fp16")

    def autocast(self) -> torch.autocast:
        return torch.autocast(self.device, _DTYPES[self.precision], enabled=self.precision != "fp32")

    def _fastest(self) -> str:
        # Emulated bf16 is several times slower than fp32, so it takes real instructions to pay.
        if self.device == "cuda":
            return "bf16" if torch.cuda.is_bf16_supported(including_emulation=False) else "fp16"
        features = torch.cpu.get_capabilities()
        return "bf16" if features.get("amx_bf16") or features.get("avx512_bf16") else "fp32"
