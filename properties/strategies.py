"""The Hypothesis strategy that users get."""

from typing import Any

from hypothesis import strategies as st

from backcheck.properties.networks import strategies as networks
from backcheck.properties.networks.keys import everything
from backcheck.properties.operations import strategies as operations
from backcheck.properties.operations.family import Operations
from backcheck.properties.operations.keys import declare


def cases(candidate: Any = None, /, **declaration: Any) -> st.SearchStrategy[Any]:
    """Valid cases: within a candidate's declaration, or within the keys given."""
    old = candidate and candidate.declaration
    given = (old.given if old else {}) | declaration
    if "operation" not in given:
        return networks.envelopes(everything(given)).map(lambda envelope: envelope.case)
    family = Operations(declare(given, old.definition, old.context) if old else declare(given))
    return operations.envelopes(family.declaration).map(
        lambda envelope: family.handed(envelope.case)
    )
