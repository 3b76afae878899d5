"""`check-gpu` runs the same steps on a CPU, and never reports a GPU that it did not use."""

import os
import re

import pytest
from typer.testing import CliRunner

from tutelage.cli import app
from tutelage_core.errors import ModelError
from tutelage_services.engines.devices import cuda_problem


def test_it_checks_parity_and_measures_three_rates():
    cache = os.environ["TUTELAGE_CACHE"]
    result = CliRunner().invoke(app, ["check-gpu", "--device", "cpu", "--small", "--backend", "onnx"])
    assert result.exit_code == 0, result.output
    assert "256 rows on the CPU" in result.stdout
    assert "parity: passed" in result.stdout
    assert len(re.findall(r"[1-9][\d,]* rows/s", result.stdout)) == 3
    assert os.environ["TUTELAGE_CACHE"] == cache


def test_it_fails_without_a_gpu():
    if cuda_problem("torch") is None:
        pytest.skip("this machine has a GPU")
    with pytest.raises(ModelError, match="CUDA"):
        CliRunner().invoke(app, ["check-gpu"], catch_exceptions=False)


def test_both_backends_pass_on_a_gpu():
    if problem := cuda_problem("onnx") or cuda_problem("torch"):
        pytest.skip(problem)
    result = CliRunner().invoke(app, ["check-gpu", "--rows", "2000"])
    assert result.stdout.count("parity: passed") == 2, result.output
