"""What only a real GPU can show: recordings of each family, a spoilt recording, and running out of memory."""

import logging

import numpy as np
import pytest
import torch

from tests.tiny_models import build_classifier, build_encoder, reviews
from tutelage_services.engines.cuda_graphs import CudaGraphs, NotRecordableError
from tutelage_services.engines.runners import splitting
from tutelage_services.engines.torch_runner import TorchRunner
from tutelage_services.preparation.original import load_original
from tutelage_services.preparation.sources import in_folder
from tutelage_services.preparation.transformer import TransformerEngine
from tutelage_services.settings import EngineOptions

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA GPU")

TEXTS = ["", "fine " * 600, *(text for text, _ in reviews(300, 1))]


@pytest.mark.parametrize(
    ("build", "family"),
    [
        *((build_classifier, name) for name in ("bert", "distilbert", "roberta", "xlm-roberta", "ernie")),
        *((build_classifier, name) for name in ("electra", "deberta-v2", "gpt2")),
        *((build_encoder, name) for name in ("bert", "mpnet")),
    ],
)
def test_each_family_gives_the_answers_of_the_cpu(build, family, tmp_path, caplog):
    folder = str(build(tmp_path, family))
    with caplog.at_level(logging.INFO, "tutelage"):
        on_gpu = TransformerEngine(folder, EngineOptions("cuda", threads=1))
    on_cpu = TransformerEngine(folder, EngineOptions("cpu", "torch", "fp32", threads=1))
    assert (on_gpu.description.device, on_gpu.description.precision) == ("cuda", "fp16")
    rows = on_cpu.encode(TEXTS)
    for got, expected in zip(on_gpu.run(rows, True), on_cpu.run(rows, True), strict=True):
        assert (got is None) == (expected is None)
        if got is not None:
            np.testing.assert_allclose(got, expected, atol=0.03)
    assert family in ("deberta-v2", "gpt2", "mpnet") or "cannot be recorded" not in caplog.text


@pytest.mark.parametrize(
    "spoil",
    [lambda values: values.sum().item(), lambda _: torch.tensor([1.0]).cuda()],
    ids=["reading a value", "copying to the GPU"],
)
def test_a_spoilt_recording_leaves_the_gpu_usable(spoil):
    inputs = torch.arange(6.0)
    with pytest.raises(NotRecordableError):
        CudaGraphs(lambda values: (values * 2 + spoil(values),))(inputs)
    torch.cuda.empty_cache()
    assert torch.rand(100, device="cuda").std() > 0
    [doubled] = CudaGraphs(lambda values: (values * 2,))(inputs)
    assert doubled.tolist() == [0, 2, 4, 6, 8, 10]


@pytest.fixture
def cramped():
    """Leaves this process 100 MB more than it holds."""
    torch.cuda.empty_cache()
    _, total = torch.cuda.mem_get_info()
    torch.cuda.set_per_process_memory_fraction((torch.cuda.memory_reserved() + 100e6) / total)
    yield
    torch.cuda.set_per_process_memory_fraction(1.0)


def test_a_batch_that_does_not_fit_in_memory_is_split(teacher_dir, cramped, caplog):
    original = load_original(in_folder("teacher", teacher_dir), threads=1)
    longest = original.rows.index(max(original.rows, key=lambda row: len(row.ids)))
    runner = splitting(TorchRunner(original.classifier, original.facts.tokens, "cuda", "fp32"))
    logits = runner([original.rows[longest]] * 8000).logits
    assert "Out of memory on 8000 rows" in caplog.text
    np.testing.assert_allclose(logits, original.answers.logits[[longest] * 8000], atol=1e-3)


def test_shapes_that_do_not_fit_in_memory_are_given_up(teacher_dir, cramped, caplog):
    with caplog.at_level(logging.INFO, "tutelage"):
        on_gpu = TransformerEngine(
            str(teacher_dir), EngineOptions("cuda", precision="fp32", threads=1, token_budget=500_000)
        )
    assert "do not fit in memory" in caplog.text
    on_cpu = TransformerEngine(str(teacher_dir), EngineOptions("cpu", "torch", "fp32", threads=1))
    rows = on_cpu.encode(TEXTS)
    np.testing.assert_allclose(on_gpu.run(rows).logits, on_cpu.run(rows).logits, atol=1e-3)
