import numpy as np

from tutelage_core.data.gold import Gold
from tutelage_core.tasks import Task
from tutelage_trainer.distill import summary
from tutelage_trainer.distill.report import sections
from tutelage_trainer.distill.settings import Settings


def test_a_very_bad_r2_is_not_compared_with_a_baseline_that_never_ran():
    figures = {
        "metric": "r2",
        "dev": {"rows": 50, "r2": -3.0, "r2_interval": [-4.0, -2.5]},
        "dev_labels": "gold",
        "teacher": {},
    }
    figures |= {"folds": 0, "chosen_rows": {"scored": 0, "trained_on": 0}}
    figures["student"] = {"share_cut": 0, "fallback_threshold": None}
    assert not any("gold alone" in note for note in summary.notes(figures, Settings()))
    figures["gold_alone"] = {"r2": -2.0}
    assert any("-3.000 against -2.000" in note for note in summary.notes(figures, Settings()))


def test_of_equal_steps_the_report_marks_the_last_as_training_keeps_it(monkeypatch):
    history = [{"step": step, "loss": 1, "dev": dev} for step, dev in [(1, 0.9), (2, 0.9), (3, 0.5)]]
    task, dev = Task("single_label", ("a", "b")), Gold(["x", "y"], None, np.arange(2))
    run = sections.RunReport("run", task, dev, np.eye(2, dtype=np.float32), None, history, "accuracy")
    monkeypatch.setattr(sections, "chart", lambda x, y, series: series)
    assert sections.Series("best step", "student", [(2, 0.9)], "mark") in sections.Sections(run).charts()[0]
