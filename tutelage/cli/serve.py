"""`tutelage serve`."""

from pathlib import Path
from typing import Annotated, Literal

from typer import Argument, Option

from tutelage.cli.teacher_options import CaFile
from tutelage_core.errors import UsageError
from tutelage_services.settings import Capacity, FallbackOptions, ServerOptions


def serve(
    model: Annotated[
        str, Argument(help="A Hub id, a Hugging Face folder, a folder with an ONNX classifier, or a student.")
    ],
    host: Annotated[str, Option(help="The address to listen on.")] = ServerOptions.host,
    port: Annotated[int, Option(min=0, max=65535, help="0 takes a free one.")] = ServerOptions.port,
    device: Annotated[Literal["auto", "cpu", "cuda"], Option(help="cuda fails if it cannot load.")] = "auto",
    backend: Annotated[Literal["auto", "onnx", "torch"], Option(help="What runs the model.")] = "auto",
    precision: Annotated[
        Literal["auto", "fp32", "fp16", "bf16", "int8"],
        Option(help="auto takes the fastest that passes the parity check."),
    ] = "auto",
    max_length: Annotated[int | None, Option(min=1, help="Cut rows to this many tokens.")] = None,
    revision: Annotated[str | None, Option(help="A branch, tag or commit on the Hub.")] = None,
    task: Annotated[
        Literal["single_label", "multi_label", "regression"] | None,
        Option(help="What the logits mean, if the model's config does not say."),
    ] = None,
    threads: Annotated[int | None, Option(min=1, help="The engine's threads; by default one a core.")] = None,
    token_budget: Annotated[int | None, Option(min=1, help="Padded tokens in one batch.")] = None,
    cache_rows: Annotated[
        int, Option(min=0, help="Answers to remember. 0 also stops equal rows from being computed once.")
    ] = Capacity.cache_rows,
    queue_rows: Annotated[int, Option(min=1, help="Rows accepted before 429.")] = Capacity.queue_rows,
    max_rows: Annotated[int, Option(min=1, help="Rows in one request.")] = Capacity.max_rows,
    max_body_bytes: Annotated[int, Option(min=1024, help="Bytes in one request.")] = Capacity.max_body_bytes,
    drain_seconds: Annotated[
        float, Option(min=0, help="How long SIGTERM waits for accepted work.")
    ] = ServerOptions.drain_seconds,
    hung_seconds: Annotated[
        float, Option(min=0, help="Liveness fails while one batch has taken longer than this.")
    ] = Capacity.hung_seconds,
    api_key: Annotated[
        str | None,
        Option(envvar="TUTELAGE_API_KEY", metavar="KEY", help="A bearer key that callers must send."),
    ] = None,
    keys_file: Annotated[Path | None, Option(help="Named keys, one NAME=KEY a line.")] = None,
    tls_cert: Annotated[Path | None, Option(help="Serve HTTPS with this PEM certificate chain.")] = None,
    tls_key: Annotated[Path | None, Option(help="Its private key, if in a file of its own.")] = None,
    access_log: Annotated[bool, Option("--access-log", help="Log each request, without its text.")] = False,
    fallback: Annotated[
        list[str] | None,
        Option(metavar="URL", help="A teacher that answers the rows that the student is unsure of."),
    ] = None,
    fallback_threshold: Annotated[
        float | None,
        Option(min=0, max=1, help="Pass on rows under this confidence; by default what distill suggested."),
    ] = None,
    fallback_timeout: Annotated[
        float, Option(min=0, metavar="SECONDS", help="How long the teacher may stay silent.")
    ] = FallbackOptions.timeout,
    fallback_api_key: Annotated[
        str | None,
        Option(
            envvar="TUTELAGE_FALLBACK_API_KEY", metavar="KEY", help="The teacher's key, if it is another."
        ),
    ] = None,
    ca_file: CaFile = None,
) -> None:
    """Serve a teacher or a student over HTTP."""
    from tutelage.workflows.serve import serve
    from tutelage_services.engines.base import EngineOptions

    if fallback_threshold is not None and not fallback:
        raise UsageError("--fallback-threshold needs --fallback URL.")
    engine = EngineOptions(
        device=device,
        backend=backend,
        precision=precision,
        max_length=max_length,
        revision=revision,
        threads=threads,
        token_budget=token_budget,
        task=task,
    )
    teacher = FallbackOptions(
        tuple(fallback or ()), fallback_threshold, fallback_api_key or api_key, ca_file, fallback_timeout
    )
    options = ServerOptions(
        host=host,
        port=port,
        api_key=api_key,
        keys_file=keys_file,
        tls_cert=tls_cert,
        tls_key=tls_key,
        drain_seconds=drain_seconds,
        access_log=access_log,
        capacity=Capacity(max_rows, max_body_bytes, queue_rows, cache_rows, hung_seconds),
        fallback=teacher if fallback else None,
    )
    serve(model, engine, options)
