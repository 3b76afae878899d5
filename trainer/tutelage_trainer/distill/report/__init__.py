"""The `report.html` of a run or of a rule: one file, with no script and nothing fetched.

`sections` works out what to show, `charts` places it, and the template, which escapes everything, draws it.
"""

from tutelage_trainer.distill.report.page import write_report
from tutelage_trainer.distill.report.rule import write_rule_report
from tutelage_trainer.distill.report.sections import RunReport

__all__ = ["RunReport", "write_report", "write_rule_report"]
