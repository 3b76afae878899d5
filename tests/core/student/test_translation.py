import importlib.util
import itertools

import numpy as np
import pytest

from tutelage_core.student.kernels.machine import Record, compiled, zeros
from tutelage_core.student.kernels.primitives import LANES

HEADING = """
from typing import NamedTuple

from tutelage_core.student.kernels.primitives import Bytes, SignedBytes, load, store
from tutelage_core.tasks import Floats

STEP = 3


class Arrays(NamedTuple):
    unsigned: Bytes
    signed: SignedBytes
    floats: Floats


def run(arrays: Arrays, a: int, b: int) -> int:
"""
CONTROL = """
    total = 0
    for at in range(a, 40, STEP):
        if at % 2 and not at == b or at > 36:
            continue
        while True:
            a, b = b, a + 1
            if a >= 5:
                break
        total += (at << 2 ^ b) if a < b else min(a, at) - (~b & 7)
    for at in range(2):
        total += int(arrays.unsigned[1:][at]) * (a and b) + int(arrays.signed[at]) * (0 or b)
    return total
"""


def kernel_of(body, folder):
    (folder / "kernel.py").write_text(HEADING + body)
    spec = importlib.util.spec_from_file_location("kernel", folder / "kernel.py")
    spec.loader.exec_module(kernel := importlib.util.module_from_spec(spec))
    floats = zeros(LANES, np.float32)
    floats[:] = range(LANES)
    return kernel, kernel.Arrays(np.array([1, 200, 255], np.uint8), np.array([-128, 7], np.int8), floats)


def test_a_compiled_kernel_gives_what_python_gives(tmp_path):
    kernel, arrays = kernel_of(CONTROL, tmp_path)
    (run,), record = compiled(kernel, "run"), Record(arrays)
    for a, b in itertools.product([0, 1, 7, 50], [0, 4, 13]):
        assert run(record.address, a, b) == kernel.run(arrays, a, b)


def test_numbers_stand_for_every_lane(tmp_path):
    kernel, arrays = kernel_of(
        "    store(arrays.floats, load(arrays.floats) * a / 0.5 - 1)\n    return 0", tmp_path
    )
    record = Record(arrays)
    compiled(kernel, "run")[0](record.address, 3, 0)
    assert arrays.floats.tolist() == [6 * each - 1 for each in range(LANES)]


@pytest.mark.parametrize(
    ("line", "error", "message"),
    [
        ("a = [1]", SyntaxError, r"`\[1\]` \(line 17\)"),
        ("a = a // b", SyntaxError, "a // b"),
        ("a = 0 < a < b", SyntaxError, "0 < a < b"),
        ("a = arrays.floats[0]", TypeError, "float.* in the place of .*int"),
    ],
)
def test_what_a_kernel_cannot_have_is_refused(tmp_path, line, error, message):
    with pytest.raises(error, match=message):
        compiled(kernel_of(f"    {line}\n    return a", tmp_path)[0], "run")
