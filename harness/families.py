"""Which family a declaration belongs to."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from backcheck.impl.network.case import Case
from backcheck.impl.operations.case import loops
from backcheck.impl.operations.catalogue import BUILTINS
from backcheck.impl.reading.misuse import one_of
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


def family_of(given: Any, context: Context | None = None) -> Family[Any, Any]:
    if isinstance(given, Mapping) and "operation" in given:
        return Operations(operation_keys.declare(given, None, context or Context()))
    return Networks(network_keys.declare(given))


def users_definition(family: Family[Any, Any]) -> Definition | None:
    """The code, besides the candidate, that making a case will run."""
    if isinstance(family, Operations) and not family.declaration.builtin:
        return family.declaration.definition
    return None


def with_definition(family: Family[Any, Any], definition: Definition) -> Family[Any, Any]:
    return Operations(replace(family.declaration, definition=definition))


def redeclared(family: Family[Any, Any] | None, keys: dict[str, Any]) -> Family[Any, Any]:
    """With some keys changed. A network's activations and losses are by default all."""
    given = (family.declaration.given if family else {}) | keys
    if "operation" not in given:
        return Networks(network_keys.everything(given))
    if isinstance(family, Operations) and "operation" not in keys:
        old = family.declaration
        return Operations(operation_keys.declare(given, old.definition, old.context))
    one_of(given["operation"], BUILTINS, "operation")
    return family_of(given)


def envelope_of(case: Any) -> Envelope:
    """Of a case from a file, with no declaration to go by."""
    precision = Precision.of(case.dtype)
    return (
        NetworkEnvelope(case, precision)
        if isinstance(case, Case)
        else envelope_alone(case, precision)
    )


def opinions(envelope: Any) -> tuple[dict[str, Answer], list[str], list[str]]:
    """Each oracle's answer; then why any abstains, and how to install any that is missing."""
    case, (installed, missing) = envelope.case, frameworks()
    if not isinstance(case, Case):
        if case.builtin is None:
            return {}, ["The oracles know only the built-in operations."], []
        results = {
            name: operation_oracles.by_framework(name, case, envelope.wanted) for name in installed
        }
        results = {"loops": loops(replace(case, added_to=None)), **results}
        found = {
            name: operation_answers.read(case, each, envelope.wanted)
            for name, each in results.items()
        }
        return found, [], missing
    found = {name: read(case, oracle(case)) for name, oracle in installed.items()}
    try:
        return (
            {"finite differences": read(case, finite_differences(case).result), **found},
            [],
            missing,
        )
    except Abstain as reason:
        return found, [f"Finite differences abstain: {reason}."], missing
