"""The peer of `corpus.py`, which runs it in a venv of its own:

    pip install datatrove fasttext-numpy2-wheel fasteners backports.zstd orjson regex
    pip install --no-deps fasttext-numpy2

datatrove asks for the first fastText by name, and the second replaces it with a faster build.
`train` makes a fastText model with bigrams. `filter` is datatrove's pipeline as its manual has it.
With backports.zstd it packs as we do, at level 3; with zstandard alone it would take the slower level 10.
"""

import sys
from pathlib import Path


def train(gold, model):
    import fasttext

    fasttext.train_supervised(gold, wordNgrams=2, dim=64, bucket=1_000_000, lr=0.5, verbose=0).save_model(
        model
    )


def run(corpus, model, out, cores):
    from datatrove.executor import LocalPipelineExecutor
    from datatrove.pipeline.filters import FastTextClassifierFilter
    from datatrove.pipeline.readers import JsonlReader
    from datatrove.pipeline.writers import JsonlWriter

    pipeline = [
        JsonlReader(corpus),
        FastTextClassifierFilter(model, keep_labels=("positive", 0.5), newline_replacement=" "),
        JsonlWriter(out, compression="zstd"),
    ]
    # One task for each worker loads the model least often.
    logs = str(Path(out, ".logs"))
    LocalPipelineExecutor(pipeline, tasks=int(cores), workers=int(cores), logging_dir=logs).run()


if __name__ == "__main__":
    {"train": train, "filter": run}[sys.argv[1]](*sys.argv[2:])
