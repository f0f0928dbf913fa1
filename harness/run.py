"""One check from end to end: the corpus, then the plan or a stored file, then the report."""

import os
import secrets
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from copy import copy
from dataclasses import dataclass, field
from functools import partial
from itertools import islice
from typing import Any

from backcheck.families import as_declared
from backcheck.files.corpus import Corpus
from backcheck.impl.reading.documents import PathName
from backcheck.impl.reading.misuse import Misuse, brief, real, whole
from backcheck.impl.words import count, outside, plain
from backcheck.printable import Report
from backcheck.properties.engine.answers import Ask, Broken
from backcheck.properties.engine.dealing import ROUND
from backcheck.properties.engine.family import Family, Recipe
from backcheck.properties.engine.faults import Fault
from backcheck.properties.engine.grouping import distinct
from backcheck.properties.engine.search import Search
from backcheck.properties.engine.trials import Examiner, Trial
from backcheck.replay.base import Replay
from backcheck.report import Finding
from backcheck.views.findings import finding
from backcheck.views.message import finding_at_exit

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
    stored: Replay | None = None  # a suite or a baseline, in place of the plan
    observe: Callable[[Trial[Any]], None] = field(default=lambda trial: None)

    def __post_init__(self) -> None:
        if self.cases is None and (self.seconds or self.stored):
            self.cases = MAX_CASES
        self.cases = None if self.cases is None else whole(self.cases, "cases")
        if self.cases and self.cases > MAX_CASES:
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


def planned(family: Family[Any, Any], options: Options) -> Iterator[Recipe]:
    assert options.seed is not None
    return islice(family.plan(options.seed, options.extreme), options.cases or family.usual_cases)


def run(
    name: str,
    ask: Ask,
    declared: Family[Any, Any],
    options: Options,
    finish: Callable[[], Broken | None] = lambda: None,
) -> tuple[Report, int]:
    """The report, and how far into the plan the run came. `finish` ends the candidate."""
    family = declared if options.stored else declared.narrowed(options.sizes, options.batch)
    search = Search(Examiner(lambda case: declared.selected(ask(case)), declared), family)
    report = Report(
        name,
        declared.declaration.precision.dtype,
        options.seed,
        format=family.format,
        measure=search.coverage.resolutions,
    )
    corpus, stored = Corpus(options.corpus, name), options.stored
    if stored:
        steps = (partial(search.count, make) for make in stored.makers(family))
    else:
        steps = (partial(search.follow, recipe) for recipe in planned(family, options))
    _replay(corpus, search, report)

    deadline, reached, kept = time.monotonic() + (options.seconds or float("inf")), 0, 0
    for index, step in enumerate(islice(steps, options.cases)):
        if search.stopped or (index and time.monotonic() > deadline):
            break
        reached += 1
        if options.takes(index):
            _observe(index, step(twice=index % _TWICE == 0), options)
        if reached % ROUND == 0:
            search.catch_up()
        if index >= ROUND and kept < len(search.diagnosed):  # a long run may be cancelled
            kept = len(search.diagnosed)
            with suppress(Misuse):  # the last attempt reports it
                for fault in distinct(search.diagnosed):
                    corpus.save(declared.stored(fault.trial.envelope))

    assert options.seed is not None
    faults = search.faults(options.seed, options.extreme)
    report.failures = [_saved(fault, corpus, report) for fault in faults]
    if stored:
        report.failures += stored.findings(bool(report.failures))
    report.features = search.features(faults)
    _summarise(search, options, report)
    if (broken := finish()) and (last := search.examiner.last):
        report.failures.insert(0, finding_at_exit(broken, last))
    if stored and reached < len(stored.rows):
        report.notes.append(f"Only {reached} of the {len(stored.rows)} stored cases were run.")
    return report, reached


def _observe(index: int, trial: Trial[Any] | None, options: Options) -> None:
    if trial:
        options.observe(trial)
    if trial and options.stored:
        options.stored.compare(index, trial)


def _replay(corpus: Corpus, search: Search, report: Report) -> None:
    for path, saved in corpus.cases():
        case = as_declared(search.examiner.family, saved)
        if key := search.examiner.family.objection(case):
            report.notes.append(f"{plain(path)} was not replayed: it is {outside(key, case)}.")
        elif not search.stopped:
            envelope = search.examiner.declared(partial(copy, case))
            trial = envelope and search.examine(envelope, twice=True, primed=True)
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
    report.covered, report.not_covered = search.coverage.conditions(
        options.extreme and not options.stored
    )
    declared = search.examiner.declaration.functions
    report.not_covered += [name for name in declared if name not in report.features]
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
    asked = report.cases + report.declined + report.unjudged
    if search.counts["unconfirmed"]:
        yield "An answer was outside the envelope, but so was a second way to the truth."
    if 4 * report.cases < asked or not report.cases:
        yield f"Only {report.cases} of {count(asked, 'case')} could be judged."
        if report.unjudged > report.declined:
            yield (
                "In the others, rounding could hide the gradient, or change an index or a branch."
                " Try a wider dtype, smaller sizes, or bounds on the inputs."
            )
        return
    yield from search.coverage.doubts(report.features, whole=not (options.shard or options.stored))
