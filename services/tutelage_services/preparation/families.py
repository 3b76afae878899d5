"""Where the BERT-like families keep their weights. They differ in names and little else."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from tutelage_core.tasks import Floats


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
    # Factors on the two residual paths, by channel; only a balanced encoder has them.
    attention_skip: Floats | None = None
    output_skip: Floats | None = None


@dataclass(frozen=True)
class Encoder:
    """A post-norm transformer encoder whose head reads the first token."""

    words: Floats
    positions: Floats
    token_types: Floats | None
    embedding_norm: Affine
    layers: list[Layer]
    pooler: Affine
    pooler_activation: str
    classifier: Affine
    heads: int
    activation: str
    epsilon: float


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
# transformers' names for an activation, and the operator that also adds the bias before it.
ACTIVATIONS = {"gelu": "BiasGelu", "gelu_new": "FastGelu", "gelu_pytorch_tanh": "FastGelu", "relu": "Relu"}


def read_encoder(model: Any) -> Encoder | None:
    """The weights of a transformers classifier, or None when it is of no family here."""
    config = model.config
    names = _FAMILIES.get(config.model_type)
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

    return Encoder(
        words=state["embeddings.word_embeddings.weight"],
        positions=positions,
        token_types=state.get("embeddings.token_type_embeddings.weight"),
        embedding_norm=affine("embeddings.LayerNorm"),
        layers=[layer(index) for index in range(config.num_hidden_layers)],
        pooler=affine(names.pooler),
        pooler_activation=names.pooler_activation,
        classifier=affine(names.classifier),
        heads=config.num_attention_heads,
        activation=ACTIVATIONS[activation],
        epsilon=model.base_model.embeddings.LayerNorm.eps,
    )
