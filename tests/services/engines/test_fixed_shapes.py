"""A GPU meets a closed set of shapes, all of them before it serves, and they change no result."""

import weakref

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.utils._python_dispatch import TorchDispatchMode

from tests.tiny_models import MAX_LENGTH, build_classifier
from tutelage_services.engines.base import Encoded
from tutelage_services.engines.cuda_graphs import NotRecordableError
from tutelage_services.engines.shapes import BatchLimits, Shapes
from tutelage_services.engines.torch_runner import TorchRunner
from tutelage_services.preparation.original import load_original
from tutelage_services.preparation.sources import in_folder


@pytest.fixture(scope="module")
def roberta(tmp_path_factory):
    folder = build_classifier(tmp_path_factory.mktemp("roberta"), "roberta")
    return load_original(in_folder("roberta", folder), threads=1)


def watched(original, before):
    """A runner with fixed shapes, which calls `before` with the shape of each batch."""
    runner = TorchRunner(original.classifier, original.facts.tokens, "cpu", "fp32")
    runner.fix_shapes(BatchLimits(MAX_LENGTH - 3, 4096))
    forward = runner._forward
    runner._forward = lambda inputs: before(tuple(inputs.shape[1:])) or forward(inputs)
    return runner


def ragged(count, longest, seed=0):
    random = np.random.default_rng(seed)
    lengths = random.integers(1, longest + 1, count)
    return [Encoded(random.integers(5, 100, length).tolist(), None, False) for length in lengths]


def assert_right(original, runner, rows):
    plain = TorchRunner(original.classifier, original.facts.tokens, "cpu", "fp32")
    for got, expected in zip(runner(rows), plain(rows), strict=True):
        np.testing.assert_allclose(got, expected, atol=1e-5)


def test_no_caller_meets_a_shape_that_the_warm_up_did_not(roberta):
    met = []
    runner = watched(roberta, met.append)
    runner.warm_up()
    warmed = set(met)
    for count, longest in [(1, 1), (3, 17), (70, 30), (150, 9), (200, MAX_LENGTH - 3)]:
        assert_right(roberta, runner, ragged(count, longest))
    assert set(met) == warmed


def test_a_shape_that_does_not_fit_in_memory_is_given_up_before_serving(roberta):
    def cramped(most):
        def check(shape):
            if shape[0] * shape[1] > most:
                raise torch.OutOfMemoryError("CUDA out of memory. Tried to allocate 2.00 GiB")

        return watched(roberta, check)

    runner = cramped(1000)
    runner.warm_up()
    assert_right(roberta, runner, ragged(200, 40))
    with pytest.raises(MemoryError):
        cramped(100).warm_up()


def test_a_model_that_cannot_be_recorded_runs_without(roberta):
    def refuse(shape):
        raise NotRecordableError("it copies to the GPU")

    assert_right(roberta, watched(roberta, refuse), ragged(150, 50))


@pytest.mark.parametrize("family", ["bert", "distilbert", "roberta"])
def test_the_usual_models_do_nothing_that_would_spoil_a_recording(family, tmp_path, monkeypatch):
    """On a GPU, reading a value waits for the device, and a tensor made from one is copied to it."""
    spoilers, called = {"_local_scalar_dense", "nonzero", "lift_fresh"}, set()

    class Watch(TorchDispatchMode):
        def __torch_dispatch__(self, operator, types, arguments=(), keywords=None):
            called.add(operator.overloadpacket.__name__)
            return operator(*arguments, **keywords or {})

    classifier = load_original(in_folder(family, build_classifier(tmp_path, family)), threads=1).classifier
    inputs = torch.ones(len(classifier.inputs), 3, 16, dtype=torch.long)
    monkeypatch.setattr(torch.cuda, "is_current_stream_capturing", lambda: True)
    with Watch():
        classifier(*inputs)
    assert "addmm" in called and not called & spoilers


def test_a_runner_is_freed_as_soon_as_it_is_dropped(roberta):
    runner = watched(roberta, lambda shape: None)
    runner(ragged(3, 9))
    dropped = weakref.ref(runner)
    del runner
    assert dropped() is None


@pytest.mark.parametrize(("length", "most"), [(512, 90), (8192, 130)])
def test_the_shapes_are_few(length, most):
    assert len(list(Shapes(BatchLimits(length, 32768)))) <= most


@given(st.integers(3, 9000), st.integers(1, 40000), st.integers(1, 5000), st.floats(0, 1))
def test_any_batch_finds_a_shape_of_the_set(length, tokens, lines, share):
    shapes, longest = Shapes(BatchLimits(length, tokens)), max(int(length * share), 1)
    shape = shapes.choose(lines, shapes.width_for(longest))
    assert shape in set(shapes)
    assert longest <= shape.width <= min(max(1.5 * longest, 16), length)
    assert shape.lines == 1 or shape.lines * shape.width <= tokens
