"""The report names each label's strongest words and the gold rows that may be mislabelled."""

import re

from tests.runs import train_student
from tests.tiny_models import POLAR, reviews


def test_the_adjectives_and_the_flipped_rows_are_found_and_stay_text(tmp_path):
    flipped = [(f"<i>{text} very great superb", "negative") for text in ("the film", "a cast", "this plot")]
    page = (train_student(tmp_path / "run", reviews(600, 1) + flipped) / "report.html").read_text("utf-8")
    words, suspects = (
        page.partition("Strongest words")[2].partition("Worst mistakes")[0].split("may be mislabelled")
    )
    for row in words.split("<tr>")[1:]:
        label, *strongest = re.findall("<bdi>(.*?)</bdi>", row)
        assert set(strongest[:4]) <= set(POLAR[label])
    assert words.count("<tr>") == 2
    listed = re.findall('<div dir="auto">(.*?)</div>', suspects)
    assert set(listed[:3]) == {text.replace("<i>", "&lt;i&gt;") for text, _ in flipped}
    assert "Accuracy when it may abstain" in page
