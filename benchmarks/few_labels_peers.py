"""SetFit, model2vec and TF-IDF on the rows that few_labels.py drew. Run it in a venv of their own:

    pip install setfit "model2vec[distill]" scikit-learn
    python benchmarks/few_labels_peers.py sst2:200 trec:200 --peers tfidf model2vec

Each learns from the labelled rows alone. Its speed is CPU time on one thread, over the test texts.
"""

import argparse
import json
import tempfile
import time
from functools import cache
from itertools import product
from pathlib import Path
from statistics import mean

import torch
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import accuracy_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, Normalizer

ENCODER = "sentence-transformers/all-MiniLM-L6-v2"
SETFIT_STEPS = 400  # of 16 pairs; all pairs of 2,000 rows would take days


def tfidf(texts, labels):
    words = TfidfVectorizer(ngram_range=(1, 2), sublinear_tf=True, token_pattern=r"\w+|\S")
    return make_pipeline(words, LogisticRegression(C=100, max_iter=1000)).fit(texts, labels)


@cache
def static_vectors():
    from model2vec.distill import distill

    return distill(ENCODER, device="cpu")


def model2vec(texts, labels):
    vectors = FunctionTransformer(static_vectors().encode)
    return make_pipeline(vectors, Normalizer(), LogisticRegression(C=20, max_iter=1000)).fit(texts, labels)


def setfit(texts, labels):
    from datasets import Dataset
    from setfit import SetFitModel, Trainer, TrainingArguments

    # With its default of C=1, the head underfits many classes.
    model = SetFitModel.from_pretrained(ENCODER, head_params={"C": 20, "max_iter": 1000})
    with tempfile.TemporaryDirectory() as folder:
        quiet = {"output_dir": folder, "report_to": "none", "save_strategy": "no", "show_progress_bar": False}
        settings = TrainingArguments(num_iterations=20, max_steps=SETFIT_STEPS, **quiet)
        Trainer(model, settings, Dataset.from_dict({"text": texts, "label": labels})).train()
    return model


def read(file):
    rows = json.loads(file.read_text("utf-8"))
    return [row["text"] for row in rows], [row["label"] for row in rows]


def main():
    peers = {each.__name__: each for each in (tfidf, model2vec, setfit)}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("runs", nargs="+", metavar="SET:LABELS")
    parser.add_argument("--peers", nargs="+", choices=peers, default=list(peers))
    parser.add_argument("--draws", type=int, default=3)
    parser.add_argument("--out", type=Path, default=Path("runs/few-labels"), help="that of few_labels.py")
    options = parser.parse_args()
    torch.set_num_threads(1)

    for run, peer in product(options.runs, options.peers):
        name, count = run.split(":")
        folder = options.out / name
        texts, labels = read(folder / "scored.json")
        scores, rates = [], []
        for draw in range(options.draws):
            model = peers[peer](*read(folder / f"{count}-drawn-{draw}" / "train.json"))
            start = time.process_time()
            answers = model.predict(texts)
            rates.append(len(texts) / (time.process_time() - start))
            scores.append(100 * accuracy_score(labels, answers))
        print(
            f"{name}, {count} labels drawn, {peer}: {mean(scores):.1f} "
            f"({', '.join(f'{each:.1f}' for each in scores)}); {mean(rates):,.0f} rows/s",
            flush=True,
        )


if __name__ == "__main__":
    main()
