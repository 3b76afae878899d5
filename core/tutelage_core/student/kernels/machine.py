"""Compile a kernel for this processor, in memory, and hand it arrays."""

import ctypes
import threading
from collections.abc import Callable
from functools import cache
from types import ModuleType
from typing import Any, Generic, TypeVar

import llvmlite.binding as llvm
import numpy as np
from numpy.typing import DTypeLike, NDArray

from tutelage_core.student.kernels.primitives import FEATURES
from tutelage_core.student.kernels.translation import translate

Worker = TypeVar("Worker")

SLACK = 256  # bytes behind an array of `zeros` that a kernel may touch
_CACHE_LINE = 64
# The kernels spell out their own vectors. These few passes make as fast code as -O1 does, in half the time.
_PASSES = (
    *("sroa", "simplify_cfg", "always_inliner", "global_dead_code_eliminate", "new_gvn"),
    *("instruction_combine", "jump_threading", "simplify_cfg", "loop_rotate"),
)
_compiling = threading.Lock()
_engines: list[Any] = []  # which own the machine code


def compiled(kernel: ModuleType, *entries: str) -> list[Callable[..., int]]:
    """Each takes numbers and `Record` addresses, and lets other threads run meanwhile."""
    with _compiling:
        return _compile(kernel, entries)


@cache
def _compile(kernel: ModuleType, entries: tuple[str, ...]) -> list[Callable[..., int]]:
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    machine = llvm.Target.from_triple(llvm.get_process_triple()).create_target_machine(
        llvm.get_host_cpu_name(), FEATURES.flatten(), opt=1, jit=True
    )
    module = llvm.parse_assembly(translate(kernel, list(entries)), llvm.create_context())
    module.triple, module.data_layout = machine.triple, str(machine.target_data)
    module.verify()
    passes = llvm.create_new_module_pass_manager()
    for name in _PASSES:
        getattr(passes, f"add_{name}_pass")()
    passes.run(module, llvm.create_pass_builder(machine, llvm.create_pipeline_tuning_options()))
    _engines.append(engine := llvm.create_mcjit_compiler(module, machine))
    engine.finalize_object()
    counts = (getattr(kernel, name).__code__.co_argcount for name in entries)
    # ctypes converts a number to an address faster than to an integer of the same size.
    return [
        ctypes.CFUNCTYPE(ctypes.c_int64, *[ctypes.c_void_p] * count)(engine.get_function_address(name))
        for name, count in zip(entries, counts, strict=True)
    ]


class Record:
    """A kernel's `NamedTuple` as it reads one. This keeps the arrays in it alive."""

    def __init__(self, fields: tuple[Any, ...]) -> None:
        self._held = [Record(each) if isinstance(each, tuple) else each for each in fields]
        self._values = np.array([_address(each) for each in self._held], np.int64)
        self.address: int = self._values.ctypes.data


def _address(value: "Record | NDArray[Any] | int") -> int:
    if isinstance(value, np.ndarray):
        return value.ctypes.data
    return value.address if isinstance(value, Record) else value


def zeros(count: int, dtype: DTypeLike) -> NDArray[Any]:
    """They begin on a cache line, and take no memory until they are written."""
    size = count * np.dtype(dtype).itemsize
    memory = np.zeros(_CACHE_LINE + size + SLACK, np.uint8)
    return memory[-memory.ctypes.data % _CACHE_LINE :][:size].view(dtype)


def slots_for(entries: int) -> int:
    """The bits that number the slots of a hash table which stays at least half empty."""
    return entries.bit_length() + 1


class Pool(Generic[Worker]):
    """As many workers as there have been threads at once."""

    def __init__(self, make: Callable[[], Worker]) -> None:
        self._make = make
        self._idle: list[Worker] = []
        self.give_back = self._idle.append

    def take(self) -> Worker:
        try:
            return self._idle.pop()
        except IndexError:
            return self._make()
