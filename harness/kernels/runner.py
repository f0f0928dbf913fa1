"""What the two frameworks' runners share."""

from abc import ABC, abstractmethod
from typing import Any

import numpy as np

from backcheck.impl.operations.case import OperationCase
from backcheck.impl.reading.misuse import Misuse, brief
from backcheck.impl.words import count
from backcheck.oracles.operations.parts import OUTPUT, numbered
from backcheck.oracles.recorders.common import Call, seeded
from backcheck.properties.engine.answers import Broken, wrong_shape
from backcheck.properties.operations.answers import KernelResult
from backcheck.properties.operations.declaration import Declaration


class KernelRunner(ABC):
    def __init__(self, call: Call, declaration: Declaration, device: Any) -> None:
        self.call, self.declaration, self.device = call, declaration, device
        try:  # without the kernel, so that a missing device is not taken for its crash
            self.try_device()
        except (RuntimeError, AssertionError, TypeError, ValueError, ImportError) as error:
            reason = str(error).partition("\n")[0]
            raise Misuse(
                f"device: {brief(device)} cannot run {declaration.precision.dtype}: {reason}"
            ) from None

    @abstractmethod
    def try_device(self) -> None: ...

    @abstractmethod
    def forward(self, case: OperationCase) -> list[Any]: ...

    @abstractmethod
    def run(self, case: OperationCase) -> KernelResult: ...

    def __call__(self, case: OperationCase) -> KernelResult:
        with seeded(case.seed):
            result = self.run(case)
        if self.declaration.context.own or not case.upstreams:
            result.outputs = None
        elif not case.several:
            [result.outputs] = result.outputs
        return result

    def shape_of_loss(self) -> tuple[int, ...]:
        """On 2 samples of 3 outputs. It may give terms, a sum for each sample, or one number."""
        declaration = self.declaration
        inputs = {"a": np.full((2, 3), 0.25), "y": np.eye(2, 3)}
        settings = {key: values[0] for key, values in declaration.settings.items()}
        try:
            return tuple(
                self.forward(
                    OperationCase(
                        declaration.operation, declaration.precision.dtype, inputs, settings
                    )
                )[0].shape
            )
        except Exception:  # the first case will show it
            return (2, 3)


def check_shapes(outputs: list[Any], case: OperationCase) -> None:
    """An array of one number will do for a scalar."""
    n = len(case.upstreams)
    if not outputs or (n and len(outputs) != n):
        advice = " Wrap it in a function that returns only those." if len(outputs) > n else ""
        raise Broken(
            "shape",
            f"It returned {count(len(outputs), 'array')} of real numbers, for {max(1, n)}.{advice}",
        )
    for part, y, g in zip(numbered(OUTPUT, n), outputs, case.upstreams):
        if tuple(y.shape) != g.shape and not (g.ndim == 0 and tuple(y.shape) == (1,)):
            raise wrong_shape(part, tuple(y.shape), g.shape)
