"""What a candidate returns."""

from dataclasses import dataclass
from typing import Any


@dataclass
class Result:
    """A network gives `weights` and `biases`, with one entry a layer, and an operation gives
    `gradients` by name. The other parts are judged when given.
    """

    weights: Any = None
    biases: Any = None
    loss: Any = None
    outputs: Any = None
    input_gradient: Any = None
    gradients: Any = None
