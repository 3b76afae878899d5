"""A budget of calls, and students of teachers that know only the labels' names."""

import numpy as np
import pytest

from tests.mock_llm import MockLlm
from tests.servers import metric
from tests.tiny_models import reviews
from tests.workflows.test_few_labels import FEW, TEST_TEXTS, accuracy, rows
from tutelage import distill
from tutelage_core.errors import DataError, TutelageError

LABELS = ["negative", "positive"]


@pytest.fixture
def truth(request):
    """Rows that no other test has asked a teacher about."""
    return dict(reviews(400, request.node.name))


@pytest.fixture
def ask(encoder_url, tmp_path, truth):
    def ask(llm, out="run", **given):
        teacher = {"teacher": "openai:mock", "llm_url": llm.url, "labels": LABELS, "assistant": encoder_url}
        return distill(out=tmp_path / out, **FEW | teacher | {"unlabeled": list(truth)} | given)

    return ask


def test_a_classifier_gets_no_more_than_the_calls(teacher_url, encoder_url, tmp_path, truth):
    def spent(out, **given):
        before = metric(teacher_url, "tutelage_rows_total")
        usual = {"teacher": teacher_url, "assistant": encoder_url, "unlabeled": list(truth)}
        result = distill(out=tmp_path / out, **FEW | usual | given)
        return metric(teacher_url, "tutelage_rows_total") - before, result

    first, result = spent("first", calls=50)
    assert 45 <= first == result.metrics["teacher"]["rows_asked"] <= result.metrics["teacher"]["calls"] == 50
    assert np.mean(np.char.lower(result.student.predict(list(truth))) == list(truth.values())) > 0.9
    assert any("not accuracy" in note for note in result.metrics["notes"])
    assert any("chosen for being typical or hard" in note for note in result.metrics["notes"])
    assert spent("another", calls=50, student="ngram", seed=3)[0] == 0

    more, result = spent("larger", calls=150)
    assert 90 <= more <= 100
    assert result.metrics["chosen_rows"]["scored"] == 0
    assert result.metrics["dev"]["rows"] + result.metrics["chosen_rows"]["trained_on"] == 150


def test_gold_rows_measure_the_teacher_within_the_calls(teacher_url, tmp_path, truth):
    given = {"teacher": teacher_url, "unlabeled": list(truth), "train": rows(reviews(40, 77))}
    result = distill(out=tmp_path, calls=80, assistant="none", word_vectors="none", **given, **FEW)
    assert (result.metrics["teacher"]["calls"], result.metrics["teacher"]["dev"]["rows"]) == (80, 20)


def test_a_spent_quota_stops_the_run_and_no_row_is_paid_for_twice(ask, truth):
    with MockLlm(truth, logprobs=False, throttle=7, refuse=0.1, quota=45) as llm:
        with pytest.raises(TutelageError, match="quota"):
            ask(llm, calls=90)
        llm.quota = None
        result = ask(llm, calls=90)
    asked = [text for text in llm.paid if text in truth]
    assert len(asked) == len(set(asked)) == result.metrics["teacher"]["calls"] == 90
    assert result.metrics["teacher"]["rows_failed"] == len(set(llm.refused) & set(truth)) > 0
    assert any("90 calls" in note and "refused" in note for note in result.metrics["notes"])
    assert accuracy(result.student) > 0.9


def test_a_dry_run_shows_the_prompt_and_spends_nothing(ask, tmp_path):
    with MockLlm({}) as llm:
        result = ask(llm, dry_run=True, budget=None, unlabeled=[f"film {number}" for number in range(3000)])
    assert llm.requests == [] and not (tmp_path / "run").exists()
    assert result.metrics["teacher"]["calls"] == 2000 < result.metrics["teacher"]["tokens"]
    assert all(label in result.metrics["notes"][0] for label in LABELS)


def test_a_teacher_that_answers_nothing_is_not_sent_the_whole_budget(ask):
    with MockLlm({}) as llm, pytest.raises(DataError, match="answered none"):
        ask(llm)
    assert llm.calls < 40


@pytest.mark.parametrize("remedy", [{"label_shares": "even"}, {"train": rows(reviews(16, 5))}])
def test_a_teacher_that_favours_a_label_is_corrected(ask, truth, remedy):
    with MockLlm(truth | dict(reviews(16, 5)), bias={"positive": 4}) as llm:
        result = ask(llm, calls=100, **remedy)
    assert 0.3 < result.metrics["teacher"]["shares"]["negative"] < 0.7
    assert accuracy(result.student) > 0.9


def test_an_encoder_teaches_from_the_names_alone(encoder_dir, tmp_path, truth):
    result = distill(out=tmp_path, teacher=encoder_dir, labels="bad,good", unlabeled=list(truth), **FEW)
    answers = np.array(result.student.predict(TEST_TEXTS)) == "good"
    assert np.mean(answers == [label == "positive" for _, label in reviews(200, 3)]) > 0.9
    assert any("agreement with the assistant" in note for note in result.metrics["notes"])


def test_an_llm_gets_both_texts_of_a_pair_with_no_gold_rows(ask, truth):
    pairs = [{"text": text, "reply": "the second text"} for text in truth]
    with MockLlm(lambda text: LABELS[len(text) % 2]) as llm:
        result = ask(llm, calls=40, unlabeled=pairs, pair_column="reply")
    assert result.student.task.pairs and all("the second text" in text for text in llm.paid)
