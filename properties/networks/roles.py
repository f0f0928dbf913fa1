"""The places in a network where a function may stand."""

from typing import NamedTuple

from backcheck.impl.network.case import Case
from backcheck.properties.networks.declaration import Declaration

HIDDEN, OUTPUT, LOSS = "in a hidden layer", "as the output", "as the loss"


class Role(NamedTuple):
    name: str
    place: str


def roles_of(case: Case) -> list[Role]:
    """One for each layer, then the loss's."""
    *hidden, output, loss = case.names
    return [*(Role(name, HIDDEN) for name in hidden), Role(output, OUTPUT), Role(loss, LOSS)]


def declared_roles(declaration: Declaration) -> list[Role]:
    roles = [Role(f.name, HIDDEN) for f in declaration.hidden]
    for f, L in declaration.endings:
        roles += [Role(f.name, OUTPUT), Role(L.name, LOSS)]
    return list(dict.fromkeys(roles))
