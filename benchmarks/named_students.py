"""A student from label names and unlabeled text alone, beside its teacher.

    python benchmarks/named_students.py sst2 --teacher cross-encoder/nli-MiniLM2-L6-H768 --calls 1000

The names are the set's own labels, and the text is its training split. `--teacher mock` starts an LLM API
that knows the gold labels, gives no log-probabilities, throttles one request in five and refuses 2% of rows.
"""

import argparse
import json
import sys
from contextlib import ExitStack
from pathlib import Path

import numpy as np
from few_labels import load_set, score

from tutelage import distill
from tutelage.workflows.options import TeacherOptions
from tutelage.workflows.teacher import open_teacher
from tutelage_trainer.labels.labeller import open_labeller

sys.path.append(str(Path(__file__).parents[1]))
from tests.mock_llm import MockLlm


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("set")
    parser.add_argument("--teacher", required=True)
    parser.add_argument("--classifier", action="store_true", help="the teacher has the set's labels already")
    parser.add_argument("--llm-url")
    parser.add_argument("--calls", type=int)
    parser.add_argument("--rows", type=int, help="of the scored split that the teacher is asked; else all")
    parser.add_argument("--split", choices=["dev", "test"], default="test")
    parser.add_argument("--data", type=Path, default=Path("data"))
    parser.add_argument("--out", type=Path, default=Path("runs/label-names"))
    parser.add_argument("--settings", type=json.loads, default={}, help="others than the defaults, as JSON")
    options = parser.parse_args()
    task, train, test = load_set(options.data / options.set, options.split)
    labels = None if options.classifier else list(task.labels)
    reach = {"teacher": options.teacher, "labels": labels, "llm_url": options.llm_url}

    with ExitStack() as stack:
        if options.teacher == "mock":
            names = task.name(train.targets) + task.name(test.targets)
            known = dict(zip(train.texts + test.texts, names, strict=True))
            llm = stack.enter_context(MockLlm(known, logprobs=False, throttle=5, refuse=0.02))
            reach |= {"teacher": "openai:mock", "llm_url": llm.url}
        settings = {"calls": options.calls, "overwrite": True} | options.settings
        run = distill(out=options.out / options.set, unlabeled=train.texts, **reach, **settings)
        assert list(map(str.lower, run.student.labels)) == list(map(str.lower, task.labels))
        sample = test.take(np.random.default_rng(0).permutation(len(test))[: options.rows].tolist())
        with open_teacher(TeacherOptions(**reach)) as teacher, open_labeller(teacher) as labeller:
            answers = labeller.label(sample.rows())
    right = ~answers.failed & (answers.logits.argmax(axis=1) == sample.targets)
    print(
        f"{options.set}: the student scores {score(task, test, run.student):.1f} on {options.split}. "
        f"On {len(sample)} of its rows the teacher scores {100 * right.mean():.1f} "
        f"and the student {score(task, sample, run.student):.1f}. "
        f"Calls: {run.metrics['teacher'].get('calls')}; failed: {run.metrics['teacher'].get('rows_failed')}."
    )


if __name__ == "__main__":
    main()
