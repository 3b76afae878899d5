import os
import random
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest

import tutelage_core
from tutelage_core.errors import FormatError, UsageError
from tutelage_core.student.bundle import open_bundle
from tutelage_core.student.graph import StudentGraph
from tutelage_core.student.kernels.network import CompiledNetwork
from tutelage_core.student.scoring import Scorer

FROZEN = Path(__file__).parents[2] / "frozen" / "bundles-v1"
LENGTH = 64  # the `max_length` of those


def bundle_of(name, **task):
    bundle = open_bundle(FROZEN / name)
    return replace(
        bundle, manifest=bundle.manifest.model_copy(update={"task": replace(bundle.manifest.task, **task)})
    )


def texts_of(count, longest):
    draw, words = random.Random(0), [*bundle_of("bow").featuriser.vocabulary[2:], "zzqx", "e\u0301", "好"]
    return [" ".join(draw.choices(words, k=draw.randrange(longest))) for _ in range(count)]


@pytest.mark.parametrize("name", ["bow", "ngram", "cnn"])
@pytest.mark.parametrize("output", ["logits", "features"])
def test_the_kernel_gives_what_the_graph_gives(name, output):
    bundle, draw = bundle_of(name), np.random.default_rng(0)
    bundle = replace(bundle, manifest=bundle.manifest.model_copy(update={"max_length": 700}))
    size = len(bundle.featuriser.vocabulary)
    rows = [
        draw.integers(size, size=length, dtype=np.int32).tobytes()
        for length in [*range(5), *range(126, 132), 700] * 200
    ]
    found = CompiledNetwork(bundle).run(output, [rows])
    np.testing.assert_allclose(found, StudentGraph(bundle, 1).run(output, [rows]), atol=1e-4)
    np.testing.assert_array_equal(found[-1:], CompiledNetwork(bundle).run(output, [rows[-1:]]))


@pytest.mark.parametrize("name", ["ngram", "gru"])
def test_lists_arrow_arrays_and_threads_give_the_same_scores(name):
    texts, scorer = texts_of(2500, 80), Scorer(bundle_of(name))
    expected = scorer.score(texts)
    assert expected.cut.tolist() == [len(text.split()) > LENGTH for text in texts]
    np.testing.assert_allclose(
        expected.logits[:50], np.concatenate([scorer.logits([each]) for each in texts[:50]]), atol=1e-5
    )
    forms = [
        iter(texts),
        pa.array(["before", *texts, "after"])[1:-1],
        pa.array(texts, pa.large_string()),
        pa.array(texts, pa.string_view()),
        pa.array(texts).dictionary_encode(),
        pa.chunked_array([texts[:7], [], texts[7:]]),
    ]
    with ThreadPoolExecutor(3) as pool:
        results = [*pool.map(scorer.score, forms), Scorer(bundle_of(name), 3).score(texts)]
    for found in results:
        np.testing.assert_allclose(found.logits, expected.logits, atol=1e-5)
        np.testing.assert_array_equal(found.cut, expected.cut)


@pytest.mark.parametrize("long", ["first", "mean", "max"])
@pytest.mark.parametrize("name", ["bow", "cnn", "gru"])
@pytest.mark.parametrize("texts", [[], [""], ["", ""]])
def test_no_texts_and_empty_texts_are_scored(name, long, texts):
    for form in (texts, pa.array(texts, pa.string())):
        logits, cut = Scorer(bundle_of(name)).score(form, long=long)
        assert (
            logits.shape == (len(texts), 2)
            and np.isfinite(logits).all()
            and cut.tolist() == [False] * len(texts)
        )


@pytest.mark.parametrize(
    ("texts", "message"),
    [
        (pa.array(["a", None]), "Row 1 is NoneType"),
        (pa.array([1]), "Row 0 is int"),
        ([b"b"], "Row 0 is bytes"),
        (["a"] * 3000 + [{}], "Row 3000 is dict"),
    ],
)
def test_a_row_that_is_not_text_is_named(texts, message):
    with pytest.raises(UsageError, match=message):
        Scorer(bundle_of("bow")).score(texts)


@pytest.mark.parametrize("name", ["ngram", "gru"])
def test_a_long_document_is_scored_by_even_windows(name):
    windows = ["the film was dull " * 12, "so " * 47 + "good", "it was a fine film and great fun " * 6]
    texts, scorer = ["a fine film", "".join(f"{each} " for each in windows), ""], Scorer(bundle_of(name))
    each, first = scorer.logits(windows), scorer.score(texts)
    margins = each[:, 1] - each[:, 0]
    assert first.cut.tolist() == [False, True, False] and margins.min() < 0 < margins.max()
    cases = [
        (scorer.score(texts, long="mean"), each.mean(axis=0)),
        (scorer.score(texts, long="max"), each[abs(margins).argmax()]),
        (scorer.score(texts, long="max", toward=0), each[margins.argmin()]),
        (scorer.score(texts, long="max", toward=1), each[margins.argmax()]),
        (Scorer(bundle_of(name, kind="multi_label")).score(texts, long="max"), each.max(axis=0)),
    ]
    for found, expected in cases:
        np.testing.assert_allclose(found.logits, [first.logits[0], expected, first.logits[2]], atol=1e-5)
        assert found.logits.dtype == np.float32 and not found.cut.any()


def test_a_document_is_read_up_to_a_limit():
    found = Scorer(bundle_of("bow")).score(
        ["a " * (1 << 20), "a " * (1 << 20) + "awful"], long="max", toward=0
    )
    assert found.cut.tolist() == [False, True]
    np.testing.assert_array_equal(*found.logits)


def test_pairs_have_no_windows():
    with pytest.raises(UsageError, match="--long first"):
        Scorer(bundle_of("gru", pairs=True)).score(["a"], ["b"], long="mean")


@pytest.mark.parametrize("change", [{"student": "cnn"}, {"student": "ngram"}, {"width": 64}])
def test_weights_that_do_not_fit_the_manifest_never_reach_the_kernel(change):
    bundle = bundle_of("bow")
    with pytest.raises(FormatError, match="do not fit"):
        Scorer(replace(bundle, manifest=bundle.manifest.model_copy(update=change)))


@pytest.mark.parametrize(("name", "ids"), [("bow", [2, -1]), ("ngram", [10**6]), ("cnn", [2] * (LENGTH + 1))])
def test_the_kernel_refuses_ids_that_it_has_no_room_for(name, ids):
    with pytest.raises(ValueError, match="no word's"):
        CompiledNetwork(bundle_of(name)).run("logits", [[np.array(ids, np.int32).tobytes()]])


def test_a_student_needs_no_compiler_and_writes_nothing(tmp_path):
    code = (
        "import sys; from tutelage import Student; print(*Student.load(sys.argv[1]).predict(['great fun']));"
        "assert not {'pyarrow', 'torch'} & set(sys.modules)"
    )
    places = dict.fromkeys(["HOME", "TMPDIR", "XDG_CACHE_HOME", "TUTELAGE_CACHE", "PATH"], str(tmp_path))
    done = subprocess.run(
        [sys.executable, "-c", code, FROZEN / "ngram"],
        env=os.environ | places,
        capture_output=True,
        text=True,
    )
    assert (done.stdout, done.stderr) == ("positive\n", "")
    assert list(tmp_path.iterdir()) == []


def test_an_upgrade_under_a_running_process_does_not_reach_its_kernels(tmp_path):
    copy = shutil.copytree(Path(tutelage_core.__file__).parent, tmp_path / "tutelage_core")
    code = (
        "import sys, pathlib; from tutelage_core.student.runtime import Student;"
        "[pathlib.Path(file).write_text('upgraded = True') for file in sys.argv[2:]];"
        "print(*Student.load(sys.argv[1]).predict(['great fun']))"
    )
    command = [sys.executable, "-c", code, FROZEN / "ngram", *copy.glob("student/kernels/*_kernel.py")]
    env = os.environ | {"PYTHONPATH": str(tmp_path)}
    assert subprocess.check_output(command, env=env, cwd=tmp_path, text=True) == "positive\n"
