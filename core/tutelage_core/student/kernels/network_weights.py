"""Check a student's stored weights, and lay them out as the network's kernel reads them."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray
from safetensors.numpy import load

from tutelage_core.errors import FormatError
from tutelage_core.student.bundle import CNN_REACHES, SCALE, WEIGHTS, Bundle, Manifest
from tutelage_core.student.kernels import network_kernel as kernel
from tutelage_core.student.kernels.machine import Record, compiled, slots_for, zeros
from tutelage_core.student.kernels.primitives import LANES
from tutelage_core.tasks import Floats

Weights = Mapping[str, NDArray[Any]]


def read_weights(bundle: Bundle) -> Weights:
    weights = load(bundle.files[WEIGHTS])
    if {name: each.shape for name, each in weights.items()} != _shapes(bundle.manifest, weights):
        raise FormatError(
            f"The student {bundle.path} is damaged (its weights do not fit its manifest). "
            "Copy or train it again."
        )
    return weights


def _shapes(manifest: Manifest, weights: Weights) -> dict[str, tuple[int, ...]] | None:
    """What the kernel, which checks no index, takes the weights to be. None if one has the wrong type."""
    width, labels = manifest.width, len(manifest.task.labels)
    shapes: dict[str, tuple[int, ...]] = {"scale": (1,), "offset": (1,)}
    layers = {"hidden": (width, 4 * width if manifest.task.pairs else width), "output": (labels, width)}
    types = {"encoder.keys": "int64"}
    for table in ["encoder.words.weight", "encoder.ngrams.weight"][: 1 + (manifest.student == "ngram")]:
        shapes[table] = (rows := len(weights.get(table, ())), width)
        if table + SCALE in weights:
            shapes[table + SCALE], types[table] = (rows, 1), "int8"
    if manifest.student == "ngram":
        shapes["encoder.keys"] = (rows,)
    if manifest.student == "cnn":
        shapes["encoder.pool.score.weight"] = (1, width)
        layers |= {f"encoder.layers.{index}": (width, 3 * width) for index in range(len(CNN_REACHES))}
    for name, shape in layers.items():
        shapes |= {f"{name}.weight": shape, f"{name}.bias": shape[:1]}
    return shapes if all(each.dtype == types.get(name, "float32") for name, each in weights.items()) else None


def lay_out(weights: Weights) -> kernel.Model:
    width, scale = len(weights["hidden.bias"]), weights["scale"]
    convolutions = [
        _convolution(weights[f"encoder.layers.{index}.weight"], weights[f"encoder.layers.{index}.bias"])
        for index in range(len(CNN_REACHES) * ("encoder.pool.score.weight" in weights))
    ]
    return kernel.Model(
        width=_widened(width),
        sides=1 if weights["hidden.weight"].shape[1] == width else 2,
        words=_embeddings(weights, "encoder.words.weight"),
        ngrams=_ngrams(weights),
        convolutions=len(convolutions),
        reaches=np.array(CNN_REACHES, np.int32),
        convolution_layers=_placed(np.array(convolutions, np.float32)),
        attention=_placed(weights.get("encoder.pool.score.weight", np.zeros(0, np.float32))),
        hidden=_placed(_layer(weights["hidden.weight"], weights["hidden.bias"], width)),
        output=_placed(
            _layer(
                weights["output.weight"] * scale, weights["output.bias"] * scale + weights["offset"], width
            )
        ),
        output_width=_widened(len(weights["output.bias"])),
    )


def _embeddings(weights: Weights, name: str) -> kernel.Embeddings:
    values = weights.get(name, np.zeros((0, 0), np.float32))
    if name + SCALE in weights:
        return kernel.Embeddings(len(values), True, _placed(values), _placed(weights[name + SCALE].ravel()))
    return kernel.Embeddings(len(values), False, zeros(0, np.int8), _placed(values))


def _ngrams(weights: Weights) -> kernel.Ngrams:
    embeddings = _embeddings(weights, "encoder.ngrams.weight")
    keys = weights.get("encoder.keys", np.zeros(0, np.int64))
    bits = slots_for(len(keys))
    ngrams = kernel.Ngrams(
        embeddings,
        _placed(keys),
        bits,
        zeros(2 << bits, np.int64),
        zeros(1 << kernel.FILTER_BITS - 3, np.uint8),
    )
    if len(keys):
        (fill,), record = compiled(kernel, "fill_ngrams"), Record(ngrams)
        fill(record.address)
    return ngrams


def _convolution(weight: Floats, bias: Floats) -> list[Floats]:
    """The layers for the kernel's four mixes of words. Both words of a couple get the second one's bias."""
    left, own, right = np.split(weight, 3, axis=1)
    parts = np.stack([left, (left + own + right) / 2, (left - own + right) / 2, right])
    return [_layer(part, bias * (at == 1), len(bias)) for at, part in enumerate(parts)]


def _layer(weight: Floats, bias: Floats, width: int) -> Floats:
    """As `Model` holds one. Its input is one or more vectors of `width`, each of which is widened."""
    by_input = np.pad(weight.T.reshape(-1, width, len(bias)), [(0, 0), (0, -width % LANES), (0, 0)])
    rows = np.pad(np.vstack([bias, *by_input]), [(0, 0), (0, -len(bias) % LANES)])
    return rows.reshape(len(rows), -1, LANES).swapaxes(0, 1)


def _placed(values: NDArray[Any]) -> NDArray[Any]:
    """A copy for the kernel, with its last axis widened."""
    *rows, columns = values.shape
    placed = zeros(int(np.prod(rows)) * _widened(columns), values.dtype).reshape(*rows, _widened(columns))
    placed[..., :columns] = values
    return placed


def _widened(width: int) -> int:
    return width + -width % LANES
