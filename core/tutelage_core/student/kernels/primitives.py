"""The types of a kernel, and the processor's operations that Python has no operator for."""

from collections.abc import Callable
from typing import Any, Protocol, TypeVar

import llvmlite.binding as llvm
import numpy as np
from numpy.typing import NDArray

Primitive = TypeVar("Primitive", bound=Callable[..., Any])

Bytes = NDArray[np.uint8]
SignedBytes = NDArray[np.int8]
Ints = NDArray[np.int32]
Longs = NDArray[np.int64]

FEATURES = llvm.get_host_cpu_features()
LANES = 32 if FEATURES.get("avx512f") else 16  # few enough that six `Lanes` and one more fit in registers


class Lanes(Protocol):
    """Floats that are computed together. A number beside them stands for one in each lane."""

    def __add__(self, other: "Lanes | float") -> "Lanes": ...
    def __sub__(self, other: "Lanes | float") -> "Lanes": ...
    def __mul__(self, other: "Lanes | float") -> "Lanes": ...
    def __truediv__(self, other: "Lanes | float") -> "Lanes": ...


def not_inlined(function: Primitive) -> Primitive:
    """For a function that is long or seldom called, so that it is compiled once."""
    vars(function)["not_inlined"] = True
    return function


def _assembly(*lines: str) -> Callable[[Primitive], Primitive]:
    """The function's body in LLVM's language, where `@F` is the type of `Lanes` and `@N` their number."""

    def attach(function: Primitive) -> Primitive:
        vars(function)["assembly"] = "\n".join(lines).replace("@F", "<@N x float>").replace("@N", str(LANES))
        return function

    return attach


@_assembly("%r = load i64, ptr %array, align 1", "ret i64 %r")
def load_eight(array: Bytes) -> int:
    """The first of the bytes is the lowest."""
    raise NotImplementedError


@_assembly("store i64 %value, ptr %array, align 1", "ret void")
def store_eight(array: Bytes, value: int) -> None:
    raise NotImplementedError


@_assembly(
    "%bytes = load <16 x i8>, ptr %array, align 1",
    "%byte = trunc i64 %bits to i8",
    "%first = insertelement <16 x i8> poison, i8 %byte, i64 0",
    "%each = shufflevector <16 x i8> %first, <16 x i8> poison, <16 x i32> zeroinitializer",
    "%common = and <16 x i8> %bytes, %each",
    "%any = icmp ne <16 x i8> %common, zeroinitializer",
    "%mask = bitcast <16 x i1> %any to i16",
    "%r = zext i16 %mask to i64",
    "ret i64 %r",
)
def which_of_sixteen(array: Bytes, bits: int) -> int:
    """A bit for each of 16 bytes, which tells whether it has any of `bits`."""
    raise NotImplementedError


@_assembly("%r = call i64 @llvm.cttz.i64(i64 %value, i1 false)", "ret i64 %r")
def trailing_zeros(value: int) -> int:
    raise NotImplementedError


@_assembly("call void @llvm.prefetch.p0(ptr %array, i32 0, i32 3, i32 1)", "ret void")
def prefetch(array: Any) -> None:
    """Begin to bring the start of an array into the cache."""
    raise NotImplementedError


@_assembly("%r = load @F, ptr %array, align 4", "ret @F %r")
def load(array: NDArray[np.float32]) -> Lanes:
    raise NotImplementedError


@_assembly("%bytes = load <@N x i8>, ptr %array, align 1", "%r = sitofp <@N x i8> %bytes to @F", "ret @F %r")
def load_bytes(array: SignedBytes) -> Lanes:
    raise NotImplementedError


@_assembly("store @F %values, ptr %array, align 4", "ret void")
def store(array: NDArray[np.float32], values: Lanes) -> None:
    raise NotImplementedError


@_assembly(
    "%first = insertelement @F poison, float %value, i64 0",
    "%r = shufflevector @F %first, @F poison, <@N x i32> zeroinitializer",
    "ret @F %r",
)
def in_each_lane(value: float) -> Lanes:
    raise NotImplementedError


@_assembly("%more = fcmp ogt @F %one, %other", "%r = select <@N x i1> %more, @F %one, @F %other", "ret @F %r")
def larger(one: Lanes, other: Lanes) -> Lanes:
    raise NotImplementedError


@_assembly("%r = call reassoc float @llvm.vector.reduce.fadd.v@Nf32(float -0.0, @F %values)", "ret float %r")
def total(values: Lanes) -> float:
    raise NotImplementedError


@_assembly("%r = call nnan float @llvm.vector.reduce.fmax.v@Nf32(@F %values)", "ret float %r")
def largest(values: Lanes) -> float:
    raise NotImplementedError


@_assembly(
    "%whole = fptosi @F %values to <@N x i32>",
    "%bits = shl <@N x i32> %whole, splat (i32 23)",
    "%r = bitcast <@N x i32> %bits to @F",
    "ret @F %r",
)
def from_exponent(values: Lanes) -> Lanes:
    """Two to the power of each whole number less 127."""
    raise NotImplementedError
