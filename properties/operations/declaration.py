"""What an operation's candidate supports, and so which cases it may be asked."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from backcheck.impl.dtypes import Array
from backcheck.impl.operations.case import UPSTREAM, OperationCase, problems
from backcheck.impl.operations.catalogue import BUILTINS, Builtin
from backcheck.impl.operations.description import Description, Shape, Sizes, solved
from backcheck.impl.operations.settings import same
from backcheck.impl.reading.misuse import Misuse
from backcheck.oracles.operations.definitions import Definition
from backcheck.oracles.rounding.precision import Precision
from backcheck.properties.operations.axes import Axes, meeting

KINDS = {"real": "f", "index": "i", "mask": "b"}


class Context(NamedTuple):
    """What is known of Python code beyond the keys of its declaration."""

    framework: str | None = None  # a kernel's
    own: bool = False  # whether the kernel's own forward pass is the truth
    example: Mapping[str, Array] = {}
    held: tuple[str, ...] = ()  # inputs that keep the example's numbers
    parameters: tuple[str, ...] = ()  # inputs that belong to a module


@dataclass(frozen=True)
class Declaration:
    operation: str
    definition: Definition
    context: Context
    inputs: dict[str, Description]
    axes: Axes
    settings: dict[str, list[Any]]  # every one, with the values that it may have
    gradients: tuple[str, ...]
    precision: Precision
    largest: float
    adds: bool
    overwrites: tuple[str, ...]
    contiguous: bool
    order: int
    forward_mode: bool
    given: dict[str, Any]  # the keys as they were written
    only: str | None = None  # the one gradient to judge
    learnt: dict[Any, Any] = field(default_factory=dict)  # from trying the definition

    @property
    def builtin(self) -> Builtin | None:
        return BUILTINS.get(self.operation)

    @property
    def functions(self) -> list[str]:
        """The gradients that are judged. Each has a verdict of its own."""
        return [self.only] if self.only else list(self.gradients)

    @property
    def by_example(self) -> bool:
        """Whether example arrays stand for every input, and not for a module's parameters alone."""
        return self.context.example.keys() == self.inputs.keys()

    @property
    def reals(self) -> list[str]:
        return [name for name, each in self.inputs.items() if each.kind == "real"]

    @property
    def dtypes(self) -> dict[str, str]:
        own = {name: each.dtype for name, each in self.inputs.items() if each.dtype}
        return {name: dtype for name, dtype in own.items() if dtype != self.precision.dtype}

    @property
    def laid_out(self) -> list[str]:
        """The arrays that may come in another layout."""
        if self.context.framework != "torch" or self.contiguous:
            return []
        return [name for name in (*self.inputs, UPSTREAM) if name not in self.context.parameters]

    def shapes(self, sizes: Sizes, settings: Mapping[str, Any]) -> dict[str, Shape]:
        return {name: each.shape({**settings, **sizes}) for name, each in self.inputs.items()}

    def entries(self, sizes: Sizes, settings: Mapping[str, Any]) -> int:
        return sum(map(math.prod, self.shapes(sizes, settings).values()))

    def sizes_of(self, inputs: Mapping[str, Array], settings: Mapping[str, Any]) -> Sizes:
        shapes = {name: array.shape for name, array in inputs.items()}
        sizes = solved(self.inputs, shapes, settings if self.builtin else {})
        for name, each in self.inputs.items():  # a bound that is no array's axis
            for axis in set(each.names) - set(sizes) - set(self.axes.ties):
                sizes[axis] = meeting(
                    self.axes.free[axis], max(1, int(inputs[name].max()) + 1), 1, 1
                )
        return self.axes.completed({self.axes.ties.get(k, k): n for k, n in sizes.items()}) | sizes

    def fitted(self, sizes: Sizes, settings: Mapping[str, Any]) -> Sizes | None:
        """Allowed sizes, moved so that they suit a built-in's settings."""
        sizes = self.axes.completed(sizes)
        for _ in range(3):
            demands = self.builtin.demands(sizes, settings) if self.builtin else {}
            unmet = {k: d for k, d in demands.items() if sizes[k] < d[0] or sizes[k] % d[1]}
            if not unmet:
                return sizes
            for name, (least, multiple) in unmet.items():
                axis = self.axes.ties.get(name, name)
                if not (size := meeting(self.axes.free[axis], sizes[axis], least, multiple)):
                    return None
                sizes = self.axes.completed(sizes | {axis: size})
        return None

    def objection(self, case: Any) -> str | None:
        """Why the case lies outside the declaration, if it does."""
        if getattr(case, "operation", None) != self.operation:
            return "operation"
        kinds = [(name, array.dtype.kind) for name, array in case.inputs.items()]
        if kinds != [(name, KINDS[each.kind]) for name, each in self.inputs.items()]:
            return "inputs"
        checks: dict[str, Callable[[], bool]] = {
            "dtype": lambda: (case.dtype, case.dtypes) == (self.precision.dtype, self.dtypes),
            "settings": lambda: self._has_settings(case),
            "axes": lambda: self._has_shapes(case),
            "inputs": lambda: all(self._has_values(case, name) for name in self.inputs),
            "adds": lambda: self.adds == bool(case.added_to),
            "gradients": lambda: self._has_gradients(case),
            "contiguous": lambda: case.layouts.keys() <= set(self.laid_out),
            "order": lambda: bool(case.directions) <= (self.order > 1 or self.forward_mode),
        }
        return next((key for key, met in checks.items() if not met()), None)

    def _has_settings(self, case: OperationCase) -> bool:
        return case.settings.keys() == self.settings.keys() and all(
            any(same(value, each) for each in self.settings[key])
            for key, value in case.settings.items()
        )

    def _has_shapes(self, case: OperationCase) -> bool:
        shapes = {name: array.shape for name, array in case.inputs.items()}
        if any(shapes[name] != array.shape for name, array in self.context.example.items()):
            return False
        try:
            sizes = self.sizes_of(case.inputs, case.settings)
        except Misuse:
            return False
        if self.builtin:
            return self.axes.holds(sizes) and not any(problems(case))
        return self.axes.holds(sizes) and shapes == self.shapes(sizes, {})

    def _has_values(self, case: OperationCase, name: str) -> bool:
        array, description = case.inputs[name], self.inputs[name]
        if description.kind == "index" and not (self.builtin or self.by_example):
            bound = description.bound(self.sizes_of(case.inputs, case.settings))
            return bool(((array == description.ignore) | ((array >= 0) & (array < bound))).all())
        low, high = description.bounds
        return description.kind != "real" or low <= float(array.min()) <= float(array.max()) <= high

    def _has_gradients(self, case: OperationCase) -> bool:
        wanted = set(self.gradients)
        if case.frozen and (self.context.framework != "torch" or wanted <= set(case.frozen)):
            return False
        return all(wanted <= set(each) for each in (case.added_to, case.directions) if each)
