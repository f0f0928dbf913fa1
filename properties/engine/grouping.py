"""Reporting each fault once, however often it was met."""

from collections import Counter
from collections.abc import Hashable, Sequence
from dataclasses import replace

from backcheck.properties.engine.faults import Fault

ONE_CAUSE = 4  # unnamed faults of one equation, from which they are taken to share a cause


def distinct(faults: Sequence[Fault]) -> list[Fault]:
    """Each on its smallest case, in the order of the equations."""
    kinds = {(fault.equation, fault.needs.names) for fault in faults if not fault.names}
    unnamed = Counter(equation for equation, _ in kinds)
    groups: dict[Hashable, list[Fault]] = {}
    for n, fault in enumerate(faults):
        if not any(later.covers(fault) for later in faults[n + 1 :]):
            cause = _cause(fault, unnamed[fault.equation] >= ONE_CAUSE)
            key = cause, fault.site, fault.onset and fault.onset.large
            groups.setdefault(key, []).append(fault)
    return in_order([merged(group) for group in groups.values()])


def in_order(faults: Sequence[Fault]) -> list[Fault]:
    return sorted(faults, key=lambda fault: fault.order)


def _cause(fault: Fault, one_of_many: bool) -> Hashable:
    convention = fault.convention
    if convention and (not fault.mistake or (convention.loss and convention.gradients)):
        return convention.change
    return fault.mistake or (fault.equation, None if one_of_many else fault.needs.names)


def merged(group: Sequence[Fault]) -> Fault:
    # A wrong number says more than the wrong shape that the same mistake gives elsewhere.
    first = in_order([fault for fault in group if fault.trial.answer] or group)[0]
    if first.onset:
        first = min(group, key=lambda fault: fault.onset.at if fault.onset else 0)
    remarks = list(first.remarks)
    if elsewhere := {name for fault in group for name in fault.needs.names} - first.needs.names:
        remarks.append(f"It also shows with {', '.join(sorted(elsewhere))}.")
    names = first.names or max((fault.names for fault in group), key=len)
    return replace(first, names=names, remarks=remarks)
