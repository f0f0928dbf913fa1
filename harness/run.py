"""One check from end to end: the corpus, then the plan or a stored file, then the report."""

import os
import secrets
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from itertools import islice

from backcheck.files.corpus import Corpus
from backcheck.files.stored import Stored
from backcheck.impl.documents import PathName
from backcheck.impl.misuse import Misuse, brief, real, whole
from backcheck.properties.answers import Ask, Broken
from backcheck.properties.build import Recipe
from backcheck.properties.declaration import Declaration
from backcheck.properties.faults import Fault
from backcheck.properties.plan import plan
from backcheck.properties.ranges import UNFUSED
from backcheck.properties.search import Search
from backcheck.properties.trials import Examiner, Trial
from backcheck.report import Finding, Report
from backcheck.views.message import finding, finding_at_exit
from backcheck.views.text import count, outside, plain

CASES = 200
MAX_CASES = 10**9
_TWICE = 4  # every so many cases, one is asked twice


@dataclass
class Options:
    cases: int | None = None
    seed: int | None = None
    extreme: bool = False
    sizes: Sequence[int] | None = None
    batch: int | None = None
    seconds: float | None = None
    shard: tuple[int, int] | None = None
    corpus: PathName | None = None
    stored: Stored | None = None  # a suite or a baseline, in place of the plan
    observe: Callable[[Trial], None] = field(default=lambda trial: None)

    def __post_init__(self) -> None:
        if self.cases is None:
            self.cases = MAX_CASES if self.seconds or self.stored else CASES
        self.cases = whole(self.cases, "cases")
        if self.cases > MAX_CASES:
            raise Misuse(f"cases: {self.cases:,} are past the limit of {MAX_CASES:,}")
        if self.seed is None:  # shards must agree on the plan without talking to each other
            self.seed = 0 if self.shard else secrets.randbelow(10**6)
        self.seed = whole(self.seed, "seed", 0)
        if not isinstance(self.corpus, str | os.PathLike | None):
            raise Misuse(f"corpus: expected a folder or None, got {brief(self.corpus)}")
        if self.seconds is not None:
            real(self.seconds, "time", 0)

    def takes(self, index: int) -> bool:
        """Shards take pairs, since the plan sometimes gives one shape twice in a row."""
        return not self.shard or index // 2 % self.shard[1] == self.shard[0] - 1


def planned(declaration: Declaration, options: Options) -> Iterator[Recipe]:
    assert options.seed is not None
    return islice(plan(declaration, options.seed, options.extreme), options.cases)


def run(
    name: str,
    ask: Ask,
    declared: Declaration,
    options: Options,
    finish: Callable[[], Broken | None] = lambda: None,
) -> tuple[Report, int]:
    """The report, and how far into the plan the run came. `finish` ends the candidate."""
    declaration = declared if options.stored else declared.narrowed(options.sizes, options.batch)
    search = Search(Examiner(ask, declared), declaration)
    report = Report(
        name, declared.precision.dtype, options.seed, measure=search.coverage.resolution
    )
    corpus, stored = Corpus(options.corpus, name), options.stored
    if stored:
        steps = (partial(search.count, make) for make in stored.makers(declaration))
    else:
        steps = (partial(search.follow, recipe) for recipe in planned(declaration, options))
    _replay(corpus, search, report)

    deadline, reached, kept = time.monotonic() + (options.seconds or float("inf")), 0, 0
    for index, step in enumerate(islice(steps, options.cases)):
        if search.stopped or (index and time.monotonic() > deadline):
            break
        reached += 1
        if options.takes(index):
            _observe(index, step(twice=index % _TWICE == 0), options)
        if reached % CASES == 0:
            search.catch_up()
        if index >= CASES and kept < len(search.diagnosed):  # a long run may be cancelled
            kept = len(search.diagnosed)
            with suppress(Misuse):  # the last attempt reports it
                for fault in search.distinct():
                    corpus.save(fault.trial.case)

    assert options.seed is not None
    faults = search.faults(options.seed, options.extreme)
    report.failures = [_saved(fault, corpus, report) for fault in faults]
    report.failures += stored.findings(bool(report.failures)) if stored else []
    _summarise(search, options, report)
    if (broken := finish()) and (last := search.examiner.last):
        report.failures.insert(0, finding_at_exit(broken, last))
    if stored and reached < len(stored.rows):
        report.notes.append(f"Only {reached} of the {len(stored.rows)} stored cases were run.")
    return report, reached


def _observe(index: int, trial: Trial | None, options: Options) -> None:
    if trial:
        options.observe(trial)
    if trial and options.stored:
        options.stored.compare(index, trial)


def _replay(corpus: Corpus, search: Search, report: Report) -> None:
    for path, case in corpus.cases():
        if key := search.examiner.declaration.objection(case):
            report.notes.append(f"{plain(path)} was not replayed: it is {outside(key, case)}.")
        elif not search.stopped:
            trial = search.examine(search.examiner.envelope(case), twice=True, primed=True)
            if trial and (trial.passed or trial.failed):
                report.replayed += 1
            else:
                report.notes.append(f"{plain(path)} was declined, or could not be judged.")


def _saved(fault: Fault, corpus: Corpus, report: Report) -> Finding:
    found = finding(fault)
    try:
        found.saved = corpus.save(found.case)
    except Misuse as error:
        report.notes.append(f"The failing case could not be saved: {plain(error)}")
    return found


def _summarise(search: Search, options: Options, report: Report) -> None:
    counts = search.counts
    report.cases, report.declined = counts["judged"], counts["declined"]
    report.unjudged = counts["unjudged"]
    report.features = search.features()
    report.covered, report.not_covered = search.coverage.conditions()
    if options.extreme and not options.stored:
        report.covered.append("extreme values")
    elif UNFUSED.intersection(search.declaration.losses):
        report.not_covered.append("extreme values (--extreme)")
    declared = search.examiner.declaration
    report.not_covered += [name for name in declared.functions if name not in report.features]
    report.doubts = list(_doubts(search, options, report))
    report.notes += _notes(search)


def _notes(search: Search) -> Iterator[str]:
    for why, n in search.reasons.most_common(3):
        yield f"Declined {count(n, 'time')}: {plain(why)[:200]}"
    if n := search.counts["skipped"]:
        yield f"Skipped {count(n, 'costly case')} that would show a known fault again."
    if n := search.counts["untraced"]:
        yield f"{count(n, 'more failing case')} went untraced: fix these faults first."
    if search.stopped:
        yield "The run stopped early: fix this first, and more may show."


def _doubts(search: Search, options: Options, report: Report) -> Iterator[str]:
    coverage, declaration = search.coverage, search.declaration
    asked = report.cases + report.declined + report.unjudged
    if search.counts["unconfirmed"]:
        yield "An answer was outside the envelope, but so were the loops in high precision."
    if 4 * report.cases < asked or not report.cases:
        yield f"Only {report.cases} of {count(asked, 'case')} could be judged."
        return
    if coverage.is_blunt():
        yield "In most cases, a typical entry of the gradient could be ten times too large."
    # A shard, a suite or a baseline answers only for what it holds.
    partial_run = options.shard or options.stored
    judged = {role.name for role in coverage.passed}
    missed = [
        name
        for name, each in report.features.items()
        if each == "not judged" and name not in judged
    ]
    if missed := [name for name in missed if name in search.asked or not partial_run]:
        yield f"Declared but never judged: {', '.join(missed)}."
    layers = range(1, (declaration.depth.low if declaration.sizes else min(2, search.deepest)) + 1)
    if blind := [str(k) for k in layers if k not in coverage.layers]:
        yield f"In every case the gradient of layer {', '.join(blind)} could be a quarter wrong."
