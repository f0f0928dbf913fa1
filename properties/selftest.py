"""Holding a property on cases that Hypothesis draws, and keeping count."""

from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

import hypothesis
from hypothesis import strategies as st

from backcheck.oracles.rounding.envelope import Envelope
from backcheck.properties import laws

_SHRINK_CALLS = 300


@dataclass
class Tally:
    cases: int = 0
    on_kinks: int = 0
    judged: Counter[str] = field(default_factory=Counter)  # by each oracle
    worst: dict[str, float] = field(default_factory=dict)
    functions: set[str] = field(default_factory=set)
    violation: laws.Violation | None = None

    def add(self, envelope: Envelope, gaps: dict[str, float], functions: Iterable[str]) -> None:
        if envelope.on_kink:  # each oracle may choose its own slope, so their gap says nothing
            gaps = dict.fromkeys(gaps, 0.0)
        self.cases += 1
        self.on_kinks += int(envelope.on_kink)
        self.functions.update(functions)
        self.judged.update(gaps.keys())
        self.worst |= {name: max(gap, self.worst.get(name, 0)) for name, gap in gaps.items()}


class _Enough(BaseException):
    """Ends the shrinking. Hypothesis would take an Exception for another failure."""


def hold(
    examine: Callable[[Any, Tally], None],
    drawn: st.SearchStrategy[Any],
    covering: Sequence[Any],
    cases: int,
    seed: int,
    tally: Tally,
    advance: Callable[[], None],
) -> None:
    """Hypothesis may draw some things late or never, so the `covering` cases come first."""
    calls = Counter[str]()

    @hypothesis.seed(seed)
    @hypothesis.settings(  # every setting is given, so that no profile of the user's applies
        max_examples=cases - len(covering),
        database=None,
        deadline=None,
        derandomize=False,
        phases=[hypothesis.Phase.explicit, hypothesis.Phase.generate, hypothesis.Phase.shrink],
        suppress_health_check=list(hypothesis.HealthCheck),
        report_multiple_bugs=False,
        print_blob=False,
        verbosity=hypothesis.Verbosity.quiet,
    )
    @hypothesis.given(drawn)
    def holds(given: Any) -> None:
        calls["shrink"] += tally.violation is not None
        if calls["shrink"] > _SHRINK_CALLS:  # Hypothesis has no setting for this
            raise _Enough
        try:
            examine(given, Tally() if tally.violation else tally)
        except laws.Violation as violation:
            if not tally.violation or violation.case.parameters <= tally.violation.case.parameters:
                tally.violation = violation
            raise
        advance()

    for each in covering:
        holds = hypothesis.example(each)(holds)
    with suppress(laws.Violation, _Enough):
        holds()
