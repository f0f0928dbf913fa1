"""The report and the failure that users get, which know how to show themselves."""

import sys

from backcheck.report import Outcome
from backcheck.views.terminal import lines_of
from backcheck.views.text import encoding_of, fitted


class Report(Outcome):
    def __str__(self) -> str:
        """Fit for `print`, also where standard output lacks the symbols."""
        return fitted(lines_of(self), encoding_of(sys.stdout))

    def verbose(self) -> str:
        """With all that a pass covered."""
        return fitted(lines_of(self, verbose=True), encoding_of(sys.stdout))

    def __repr__(self) -> str:
        return f"<Report {self.verdict}: {self.cases} cases, {len(self.failures)} failures>"

    def _repr_html_(self) -> str:
        from backcheck.views.page import fragment  # Jinja is slow to import

        return fragment(self)


class Failure(AssertionError):
    """The verdict was not a pass. The message is the whole diagnosis."""

    __module__ = "backcheck"

    def __init__(self, report: Report) -> None:
        super().__init__(report)
        self.report = report

    def __str__(self) -> str:
        first = self.report.failures[:1]
        cause = "".join(f": {each.mistake or each.equation}" for each in first)
        return f"{self.report.verdict}{cause}\n\n{self.report}"
