"""Which family a declaration belongs to."""

from typing import Any

from backcheck.properties.engine.family import Family
from backcheck.properties.networks.family import Networks
from backcheck.properties.networks.keys import declare


def family_of(given: Any) -> Family[Any, Any]:
    return Networks(declare(given))
