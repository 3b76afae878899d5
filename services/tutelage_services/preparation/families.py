"""Where the BERT-like families keep their weights. They differ in names and little else."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import torch

from tutelage_core.tasks import Floats
from tutelage_services.preparation.pooling import PoolingHead


class Affine(NamedTuple):
    """A dense layer, whose weight is [inputs, outputs], or a layer norm."""

    weight: Floats
    bias: Floats


class Layer(NamedTuple):
    query: Affine
    key: Affine
    value: Affine
    attention_output: Affine
    attention_norm: Affine
    expand: Affine
    contract: Affine
    output_norm: Affine
    # Only a balanced encoder has these: factors on the two residual paths, and what its input lacks.
    attention_skip: Floats | None = None
    output_skip: Floats | None = None
    input_centre: Floats | None = None


class FirstTokenHead(NamedTuple):
    pooler: Affine
    activation: str
    classifier: Affine


@dataclass(frozen=True)
class BertWeights:
    """A post-norm transformer encoder, and the head of a classifier or of a sentence encoder."""

    words: Floats
    positions: Floats
    token_types: Floats | None
    embedding_norm: Affine
    layers: list[Layer]
    head: FirstTokenHead | PoolingHead
    heads: int
    activation: str
    epsilon: float
    # What MPNet adds to the attention scores of every layer, [1, heads, positions, positions].
    position_bias: Floats | None = None


class _Names(NamedTuple):
    layers: str
    parts: tuple[str, ...]  # in the order of `Layer`
    pooler: str
    pooler_activation: str
    classifier: str


_BERT_PARTS = (
    *("attention.self.query", "attention.self.key", "attention.self.value"),
    *("attention.output.dense", "attention.output.LayerNorm"),
    *("intermediate.dense", "output.dense", "output.LayerNorm"),
)
_DISTILBERT_PARTS = (
    *("attention.q_lin", "attention.k_lin", "attention.v_lin", "attention.out_lin", "sa_layer_norm"),
    *("ffn.lin1", "ffn.lin2", "output_layer_norm"),
)
_BERT = _Names("encoder.layer", _BERT_PARTS, "pooler.dense", "Tanh", "classifier")
_ROBERTA = _Names("encoder.layer", _BERT_PARTS, "classifier.dense", "Tanh", "classifier.out_proj")
_FAMILIES = {
    "bert": _BERT,
    "ernie": _BERT,
    "distilbert": _Names("transformer.layer", _DISTILBERT_PARTS, "pre_classifier", "Relu", "classifier"),
    "roberta": _ROBERTA,
    "xlm-roberta": _ROBERTA,
    "camembert": _ROBERTA,
}
_MPNET_PARTS = (*(f"attention.attn.{part}" for part in "qkvo"), "attention.LayerNorm", *_BERT_PARTS[5:])
# An MPNet classifier keeps its whole graph, since its fingerprint stands for that graph's int8 logits.
_SENTENCE_FAMILIES = _FAMILIES | {"mpnet": _ROBERTA._replace(parts=_MPNET_PARTS)}
# transformers' names for an activation, and the operator that also adds the bias before it.
ACTIVATIONS = {"gelu": "BiasGelu", "gelu_new": "FastGelu", "gelu_pytorch_tanh": "FastGelu", "relu": "Relu"}


def read_encoder(model: Any, pooling: PoolingHead | None = None) -> BertWeights | None:
    """The weights of a classifier, or of an encoder with `pooling`; None when it is of no family here."""
    config = model.config
    names = (_SENTENCE_FAMILIES if pooling else _FAMILIES).get(config.model_type)
    activation = getattr(config, "hidden_act", None) or getattr(config, "activation", None)
    if names is None or activation not in ACTIVATIONS or getattr(config, "is_decoder", False):
        return None
    prefix = f"{model.base_model_prefix}."
    state = {name.removeprefix(prefix): value.numpy() for name, value in model.state_dict().items()}

    def affine(name: str) -> Affine:
        return Affine(state[f"{name}.weight"].T, state[f"{name}.bias"])

    positions = state["embeddings.position_embeddings.weight"]
    if (tasks := state.get("embeddings.task_type_embeddings.weight")) is not None:
        positions = np.add(positions, tasks[0])  # ERNIE gives every token task 0

    def layer(index: int) -> Layer:
        parts: list[Any] = [affine(f"{names.layers}.{index}.{part}") for part in names.parts]
        return Layer(*parts)

    position_bias = None
    if config.model_type == "mpnet":
        position_bias = model.encoder.compute_position_bias(torch.empty(1, len(positions))).numpy()
    return BertWeights(
        words=state["embeddings.word_embeddings.weight"],
        positions=positions,
        token_types=state.get("embeddings.token_type_embeddings.weight"),
        embedding_norm=affine("embeddings.LayerNorm"),
        layers=[layer(index) for index in range(config.num_hidden_layers)],
        head=pooling
        or FirstTokenHead(affine(names.pooler), names.pooler_activation, affine(names.classifier)),
        heads=config.num_attention_heads,
        activation=ACTIVATIONS[activation],
        epsilon=model.base_model.embeddings.LayerNorm.eps,
        position_bias=position_bias,
    )
