"""Builds one variant of a model in a folder, and puts it to the parity check."""

import logging
from collections.abc import Callable
from functools import cached_property, partial
from pathlib import Path

import onnx

from tutelage_core.errors import EngineError, ModelError
from tutelage_services.engines.faults import CudaFaultError
from tutelage_services.engines.runners import Grouping, Runner
from tutelage_services.engines.variants import Variant
from tutelage_services.preparation import parity, whole_graph
from tutelage_services.preparation.balancing import balance
from tutelage_services.preparation.encoder_graph import encoder_graph
from tutelage_services.preparation.families import BertWeights, read_encoder
from tutelage_services.preparation.graph_files import graph_at, load_graph, save_graph
from tutelage_services.preparation.original import Original
from tutelage_services.preparation.parity import Verdict
from tutelage_services.preparation.pooling import SentenceModel
from tutelage_services.preparation.whole_graph import NoGraphError

log = logging.getLogger("tutelage")

_GROUPINGS: tuple[Grouping, ...] = ("any", "equal_length", "alone")


class Builder:
    def __init__(self, original: Original) -> None:
        self.original = original

    def build(
        self, variant: Variant, path: Path, open_runner: Callable[[Grouping], Runner], length: int
    ) -> Verdict:
        """Write the variant's graph, if it has one, at `path`, where `open_runner` looks for it.

        The check reaches `length` tokens. A fault of the GPU is raised, since it is no verdict on the model.
        """
        check = partial(self._check, variant, open_runner, length)
        if variant.backend == "torch":
            return check(_GROUPINGS)
        if self._encoder is not None:
            encoder = self._encoder
            if variant.precision == "int8":
                encoder = balance(encoder, self.original.norm_outputs())
            with graph_at(path) as graph:
                encoder_graph(
                    encoder, precision=variant.precision, on_gpu=variant.device == "cuda", graph=graph
                )
            del encoder  # a balanced one is a second copy of the weights
            return check(("any",))
        if isinstance(self._whole, NoGraphError):
            return Verdict(False, str(self._whole))
        try:
            save_graph(whole_graph.with_precision(self._whole, variant.precision), path)
        except NoGraphError as error:
            return Verdict(False, str(error))
        # Padding changes the order of sums, which int8 can magnify on texts that the check has not seen.
        return check(_GROUPINGS[1:] if variant.precision == "int8" else _GROUPINGS)

    def _check(
        self,
        variant: Variant,
        open_runner: Callable[[Grouping], Runner],
        length: int,
        groupings: tuple[Grouping, ...],
    ) -> Verdict:
        """Some models hear padding, or their batch mates. The first grouping that passes is kept."""
        rows, answers = self.original.reaching(length)
        inner = self.original.facts.inner_width
        for grouping in groupings:
            try:
                verdict = parity.check(
                    open_runner(grouping), rows, answers, variant.precision, grouping, inner
                )
            except CudaFaultError:
                raise
            except EngineError as error:
                return Verdict(False, str(error))
            if verdict.passed:
                break
        return verdict

    @cached_property
    def _encoder(self) -> BertWeights | None:
        classifier = self.original.classifier
        pooling = classifier.head if isinstance(classifier, SentenceModel) else None
        return None if classifier is None else read_encoder(classifier.model, pooling)

    @cached_property
    def _whole(self) -> onnx.ModelProto | NoGraphError:
        """A failure is kept too, so that each precision does not try the slow export again."""
        classifier = self.original.classifier
        if classifier is None:
            try:
                return load_graph(self.original.source.weights[0])
            except onnx.checker.ValidationError as error:
                source = self.original.source
                raise ModelError(
                    f"The weights of {source.name} cannot be read ({error}). "
                    "Copy the graph and its data into one folder, as plain files."
                ) from error
        family = classifier.model.config.model_type
        log.info("There is no tuned graph for this %s model; exporting it whole.", family)
        try:
            return whole_graph.export(classifier, has_features=self.original.answers.features is not None)
        except NoGraphError as error:
            return error
