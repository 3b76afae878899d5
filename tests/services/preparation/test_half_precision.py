"""Half precision is checked at the length that is served, and never does the arithmetic on positions."""

import numpy as np
import pytest
import torch
from transformers import AutoModelForSequenceClassification, ModernBertConfig

from tests.tiny_models import build_tokenizer
from tutelage_core.errors import ModelError
from tutelage_core.onnx_graph import Graph
from tutelage_services.engines.devices import cuda_problem
from tutelage_services.engines.torch_runner import TorchRunner
from tutelage_services.preparation import parity, whole_graph
from tutelage_services.preparation.original import load_original
from tutelage_services.preparation.sources import in_folder
from tutelage_services.preparation.transformer import TransformerEngine
from tutelage_services.settings import EngineOptions

LONGEST = 1500


@pytest.fixture(scope="module")
def rotary(tmp_path_factory):
    """A ModernBERT, whose weights are large enough for its attention to depend on positions."""
    folder, tokenizer = tmp_path_factory.mktemp("rotary"), build_tokenizer("bert")
    torch.manual_seed(0)
    config = ModernBertConfig(
        vocab_size=len(tokenizer),
        hidden_size=32,
        intermediate_size=64,
        num_hidden_layers=2,
        num_attention_heads=2,
        max_position_embeddings=LONGEST,
        classifier_pooling="mean",
        **dict.fromkeys(["pad_token_id", "bos_token_id", "eos_token_id", "cls_token_id", "sep_token_id"], 0),
    )
    model = AutoModelForSequenceClassification.from_config(config)
    with torch.no_grad():
        for weight in model.parameters():
            weight.add_(torch.randn_like(weight) * 0.15)
    model.save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    return folder


def test_rotary_frequencies_stay_in_fp32(rotary):
    original = load_original(in_folder("rotary", rotary), threads=1)
    before = {name: buffer.clone() for name, buffer in original.classifier.named_buffers()}
    TorchRunner(original.classifier, original.facts.tokens, "cpu", "bf16")
    assert before and original.classifier.model.dtype == torch.bfloat16
    torch.testing.assert_close(dict(original.classifier.named_buffers()), before, rtol=0, atol=0)


def test_a_fault_past_512_tokens_fails_only_where_it_would_be_served(rotary, monkeypatch):
    def spoil_long_rows(runner, rows, *rest, check=parity.check):
        def spoilt(batch):
            outputs = runner(batch)
            return outputs._replace(
                logits=outputs.logits + np.array([[5 * (len(row.ids) > 1000)] for row in batch])
            )

        return check(spoilt, rows, *rest)

    def load(max_length):
        options = EngineOptions(device="cpu", precision="bf16", max_length=max_length, threads=1)
        return TransformerEngine(str(rotary), options)

    monkeypatch.setattr(parity, "check", spoil_long_rows)
    assert load(900).description.precision == "bf16"
    with pytest.raises(ModelError, match="fails the parity check"):
        load(None)


@pytest.mark.parametrize("operator", ["Sin", "Log"])
def test_a_graph_that_computes_with_positions_is_not_converted_to_fp16(operator):
    graph = Graph()
    graph.output("angles", graph.op(operator, graph.input("positions", np.float32, [4])), np.float32, [4])
    with pytest.raises(whole_graph.NoGraphError, match=f"positions \\({operator}\\)"):
        whole_graph.with_precision(graph.model(), "fp16")


@pytest.mark.parametrize("precision", ["fp16", "bf16"])
def test_a_gpu_keeps_a_rotary_model_right_at_its_full_length(rotary, precision):
    if problem := cuda_problem("torch"):
        pytest.skip(problem)
    on_gpu = TransformerEngine(str(rotary), EngineOptions(device="cuda", precision=precision))
    on_cpu = TransformerEngine(str(rotary), EngineOptions(device="cpu", backend="torch", precision="fp32"))
    rows = on_cpu.encode(["a fine film " * LONGEST, "bad", "so dull " * 400])
    np.testing.assert_allclose(on_gpu.run(rows).logits, on_cpu.run(rows).logits, atol=0.05)
