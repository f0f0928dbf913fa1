"""What a candidate returns."""

from dataclasses import dataclass
from typing import Any


@dataclass
class Result:
    """One entry a layer in `weights` and `biases`. The other parts are judged when given."""

    weights: Any
    biases: Any = None
    loss: Any = None
    outputs: Any = None
    input_gradient: Any = None
