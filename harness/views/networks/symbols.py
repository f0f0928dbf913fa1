"""What the symbols of the equations stand for."""

import re

from backcheck.impl.words import listed

_MEANINGS = {
    "q": "{q} is a unit's weighted sum",
    "r": "{r} = f({q}) is its output",
    "l": "{l} is the loss",
    "δ": "δ = ∂{l}/∂{q}",
    "k": "k is the layer",
    "T": "T is the last layer",
    "s": "s is the sample",
    "N": "N is the number of samples",
}


def legend(formulas: str, **names: str) -> str:
    """Of the symbols in the formulas. `names` gives those of another notation."""
    used = set(re.findall(r"(?<![a-zA-Z])[a-zA-Zδ](?![a-zA-Z0-9])", formulas))
    if "δ" in used:
        used |= {"q", "l"}
    if "r" in used:
        used.add("q")
    symbols = {symbol: names.get(symbol, symbol) for symbol in _MEANINGS}
    meanings = [text.format(**symbols) for symbol, text in _MEANINGS.items() if symbol in used]
    return listed(meanings) if meanings else ""
