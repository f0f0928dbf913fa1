"""Which family a declaration belongs to."""

from collections.abc import Mapping
from dataclasses import replace
from difflib import get_close_matches
from typing import Any

from backcheck.impl.network.case import Case
from backcheck.impl.operations.case import OperationCase, loops
from backcheck.impl.operations.catalogue import BUILTINS
from backcheck.impl.reading.misuse import Misuse, one_of
from backcheck.oracles.finite_differences import Abstain, finite_differences
from backcheck.oracles.frameworks import frameworks
from backcheck.oracles.network.envelope import NetworkEnvelope
from backcheck.oracles.operations import independent as operation_oracles
from backcheck.oracles.operations.definitions import Definition
from backcheck.oracles.operations.saved import envelope_alone
from backcheck.oracles.rounding.envelope import Answer, Envelope
from backcheck.oracles.rounding.precision import Precision
from backcheck.properties.engine.family import Family
from backcheck.properties.networks import keys as network_keys
from backcheck.properties.networks.answers import read
from backcheck.properties.networks.family import Networks
from backcheck.properties.operations import answers as operation_answers
from backcheck.properties.operations import keys as operation_keys
from backcheck.properties.operations.declaration import Context
from backcheck.properties.operations.family import Operations

# Each oracle's answer; then why any abstains, and how to install any that is missing.
Opinions = tuple[dict[str, Answer], list[str], list[str]]


def family_of(given: Any, context: Context | None = None) -> Family[Any, Any]:
    if isinstance(given, Mapping) and _is_for_operation(given):
        return Operations(operation_keys.declare(given, None, context or Context()))
    return Networks(network_keys.declare(given))


def _is_for_operation(given: Mapping[str, Any]) -> bool:
    """Also where the key is left out or misspelt, so that the message is about that."""
    if given.keys() & {"operation", "activations", "losses"}:
        return "operation" in given
    misspelt = get_close_matches("operation", list(map(str, given)), cutoff=0.8)
    return bool(misspelt or given.keys() & {"axes", "settings", "gradients", "adds"})


def users_definition(family: Family[Any, Any]) -> Definition | None:
    """The code, besides the candidate, that making a case will run."""
    if isinstance(family, Operations) and not family.declaration.builtin:
        return family.declaration.definition
    return None


def with_definition(family: Family[Any, Any], definition: Definition) -> Family[Any, Any]:
    return Operations(replace(family.declaration, definition=definition))


def redeclared(family: Family[Any, Any] | None, keys: dict[str, Any]) -> Family[Any, Any]:
    """With some keys changed. A network's activations and losses are by default all."""
    before = family.declaration.given if family else {}
    given = before | keys
    if family and given.get("operation") != before.get("operation"):
        raise Misuse("operation: the target declares what it is, so give one or the other")
    if not _is_for_operation(given):
        return Networks(network_keys.everything(given))
    if isinstance(family, Operations):
        old = family.declaration
        return Operations(operation_keys.declare(given, old.definition, old.context))
    return family_without_code(given)


def family_without_code(given: dict[str, Any]) -> Family[Any, Any]:
    """Of a program or of options, which have no plain version and are no kernel."""
    if "operation" in given:
        one_of(given["operation"], BUILTINS, "operation")
        operation_keys.refuse_kernel_keys(given)
    return family_of(given)


def as_declared(family: Family[Any, Any], case: Any) -> Any:
    """A case from a file whose keys a tool may have sorted, or whose 2 it may have made 2.0."""
    if isinstance(family, Operations) and isinstance(case, OperationCase):
        return case.arranged(list(family.declaration.inputs), family.declaration.settings)
    return case


def envelope_of(case: Any) -> Envelope:
    """Of a case from a file, with no declaration to go by."""
    precision = Precision.of(case.dtype)
    return (
        NetworkEnvelope(case, precision)
        if isinstance(case, Case)
        else envelope_alone(case, precision)
    )


def opinions(envelope: Any) -> Opinions:
    if not isinstance(case := envelope.case, Case):
        return _of_operation(case, envelope.wanted)
    installed, missing = frameworks()
    found = {name: read(case, oracle(case)) for name, oracle in installed.items()}
    try:
        return (
            {"finite differences": read(case, finite_differences(case).result), **found},
            [],
            missing,
        )
    except Abstain as reason:
        return found, [f"Finite differences abstain: {reason}."], missing


def _of_operation(case: OperationCase, wanted: list[str]) -> Opinions:
    if case.builtin is None:
        return {}, ["The oracles know only the built-in operations."], []
    installed, missing = frameworks()
    results = {"loops": loops(replace(case, added_to=None))}
    results |= {name: operation_oracles.by_framework(name, case, wanted) for name in installed}
    found = {name: operation_answers.read(case, each, wanted) for name, each in results.items()}
    for answer in found.values():
        for part in answer:
            if part.is_gradient and case.added_to:
                answer[part] = answer[part] + case.added_to[part.name]
    return found, [], missing
