"""How much sound code rounds in an activation: the spreads of its value and its slope, in u."""

from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np

from backcheck.impl.dtypes import Array
from backcheck.oracles.rounding.counting import LIBRARY, Counting
from backcheck.oracles.rounding.noise import Variances
from backcheck.oracles.rounding.precision import Precision
from backcheck.oracles.rounding.sound_forms import FORMS
from backcheck.oracles.rounding.uncertain import Uncertain

Spreads = tuple[Any, Any]

# Dense near 0, on both sides of it, and out to 1e9.
_POSITIVE = np.concatenate([[1e-30], np.sinh(np.arange(1, 430) / 20)])
_GRID = np.concatenate([-_POSITIVE[::-1], _POSITIVE])

# These are one call, or straight pieces. Each takes the argument z, the value v and the slope s.
_SHORT: dict[str, Callable[[Array, Array, Array], Spreads]] = {
    "identity": lambda z, v, s: (0.0, 0.0),
    "relu": lambda z, v, s: (0.0, 0.0),
    "relu6": lambda z, v, s: (np.where(z > 6, z / 2, 0), 0.0),  # relu(z) − relu(z − 6)
    "hard_tanh": lambda z, v, s: (0.5 + abs(z) / 2, 0.0),  # (|z + 1| − |z − 1|) / 2
    # (1 + p) / 2 · z + (1 − p) / 2 · |z|
    "leaky_relu": lambda z, v, s: (abs(z) + abs(v) / 2, 0.5 + abs(s) / 2),
    "hard_sigmoid": lambda z, v, s: (0.7 + v / 2, 1.5 * s),  # z · (1 / 6) + ½, with 1 / 6 rounded
    "sin": lambda z, v, s: (LIBRARY * v, LIBRARY * s),
    "exp": lambda z, v, s: (1.7 * v, 1.7 * s),  # NumPy's vector code is up to 2.5 places off
}

MODELLED = _SHORT.keys() | FORMS.keys()


def activation_spreads(name: str, z: Array, v: Array, s: Array, p: float | None = None) -> Spreads:
    if name in _SHORT:
        return _SHORT[name](z, v, s)
    both = np.interp(z, _GRID, _derived(name))
    scale = 1 if p is None else p
    return scale * both.real, scale * both.imag


@cache
@np.errstate(all="ignore")
def _derived(name: str) -> Array:
    """On the grid, with the slope's spread as the imaginary part, so that one search finds both."""
    m, noise = Counting(), Variances(Precision.of("float32"))
    z = Uncertain(noise, _GRID[None])
    a = m.worst([form(m, z) for form in FORMS[name].values])
    slope = m.worst([form(m, z, a) for form in FORMS[name].slopes])
    spreads: Array = (np.sqrt(a.error) + 1j * np.sqrt(slope.error))[0] / noise.u
    return spreads
