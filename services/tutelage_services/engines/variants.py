"""The combinations of backend, device and precision that exist, in the order that `auto` tries them."""

import logging
from typing import NamedTuple

from tutelage_core.errors import ModelError
from tutelage_services.engines.devices import cuda_problem, gpu_memory, is_gpu_install
from tutelage_services.settings import EngineOptions

log = logging.getLogger("tutelage")


class Variant(NamedTuple):
    backend: str
    device: str
    precision: str

    def __str__(self) -> str:
        return f"{self.precision} on {self.device} with {self.backend}"


VARIANTS = (
    Variant("torch", "cuda", "fp16"),
    Variant("torch", "cuda", "bf16"),
    Variant("torch", "cuda", "fp32"),
    Variant("onnx", "cuda", "fp16"),
    Variant("onnx", "cuda", "fp32"),
    Variant("onnx", "cpu", "int8"),
    Variant("onnx", "cpu", "fp32"),
    Variant("torch", "cpu", "fp32"),
    Variant("torch", "cpu", "bf16"),
)


def candidates(options: EngineOptions) -> list[Variant]:
    """The variants that the options allow, all on one device that is known to work.

    On CUDA they are of one backend too: the first that computes there.
    """
    asked = Variant(options.backend, options.device, options.precision)
    allowed = [
        each for each in VARIANTS if all(want in ("auto", has) for want, has in zip(asked, each, strict=True))
    ]
    if not allowed:
        raise ModelError(
            f"There is no engine for --backend {asked.backend} --device {asked.device} "
            f"--precision {asked.precision}. There are: {'; '.join(map(str, VARIANTS))}."
        )
    on_cuda = [each for each in allowed if each.device == "cuda"]
    on_cpu = [each for each in allowed if each.device == "cpu"]
    if not on_cuda or (on_cpu and gpu_memory() is None):
        return on_cpu
    backends = list(dict.fromkeys(each.backend for each in on_cuda))
    if on_cpu and len(backends) > 1 and not is_gpu_install():
        # Its torch may reach the GPU, but that would be another teacher than the one whose labels are stored.
        log.warning(
            "There is a GPU, but the teacher runs on the CPU: this is the [cpu] install. "
            "To use the GPU, ask for the device cuda."
        )
        return on_cpu
    problems = []
    for backend in backends:
        if (problem := cuda_problem(backend)) is None:
            return [each for each in on_cuda if each.backend == backend]
        problems.append(problem)
    problem = problems[0]
    if not on_cpu:
        need = "--device cuda was asked for" if asked.device == "cuda" else f"{asked.precision} needs CUDA"
        raise ModelError(f"{need}, but {problem}")
    log.warning("There is a GPU, but the teacher runs on the CPU: %s", problem)
    return on_cpu
