"""From a plain version or a name, and the keys beside it, to the family of its cases."""

import re
from collections.abc import Callable, Mapping
from typing import Any

from backcheck.impl.dtypes import FORMATS
from backcheck.impl.formula import definitions, tables
from backcheck.impl.network.case import REDUCTIONS
from backcheck.impl.operations.catalogue import BUILTINS
from backcheck.impl.operations.description import Description, dtype_name
from backcheck.impl.reading.misuse import Misuse, one_of
from backcheck.impl.table import Function
from backcheck.kernels import frameworks
from backcheck.kernels.calls import FunctionCall, ModuleCall, is_module, parameters_of
from backcheck.kernels.examples import (
    Examples,
    are_examples,
    check_distinct,
    is_array,
    parameter_names,
    read_examples,
)
from backcheck.oracles.operations.definitions import Definition, Plain, TableFunction
from backcheck.properties.networks.keys import choice
from backcheck.properties.operations.declaration import Context
from backcheck.properties.operations.family import Operations
from backcheck.properties.operations.keys import declare, refuse_network_keys

_OUTPUTS = {"sigmoid": (0, 1), "softmax": (0, 1), "log_softmax": (None, 0), "exp": (0, None)}
_TARGETS = {"unit": (0, 1), "counts": (0, None), "distribution": (0, 1)}


def name_of(function: Any) -> str:
    function = getattr(function, "func", function)
    if isinstance(owner := getattr(function, "__self__", None), type):  # as in Function.apply
        function = owner
    name = getattr(function, "__name__", None) or type(function).__name__
    return re.sub(r"\W", "", str(name), flags=re.ASCII)[:100] or "function"


class Declaring:
    """`function` is a kernel, or None for a candidate that is asked through its case."""

    def __init__(
        self,
        function: Any,
        stands_for: Any,
        keys: dict[str, Any],
        framework: str | None = None,
        device: Any = None,
    ) -> None:
        self.function, self.stands_for, self.framework = function, stands_for, framework
        self.keys = {key: value for key, value in keys.items() if value is not None}
        self.table: TableFunction | None = None
        self.described: dict[str, Description] | None = None  # if the name tells the inputs
        self.operation = f"{name_of(function if stands_for is None else stands_for)}()"
        if isinstance(stands_for, str):
            self._read_name(stands_for)
        refuse_network_keys(self.keys)
        self.parameters = parameters_of(function, stands_for)
        self.examples = self._examples()
        self.device = device or self.examples.device or "cpu"
        self.converts = "dtype" in self.keys or not (self.examples.arrays or self.parameters.arrays)
        if not self.converts:
            self.keys["dtype"] = (self.examples | self.parameters).dtype
        self._read_inputs()
        self.call = None if function is None else self._call_of(function)

    def _read_name(self, text: str) -> None:
        activations, losses = tables(definitions(self.keys.get("define", {})))
        name = one_of(text.partition("(")[0], [*BUILTINS, *activations, *losses], "stands_for")
        if name in BUILTINS:
            self.operation = one_of(text, BUILTINS, "stands_for")
            self.described = BUILTINS[name].inputs
            return
        function, pinned = choice(text, activations | losses, "stands_for")
        self.keys.pop("define", None)
        self.operation, self.table = f"{name.replace('-', '_')}()", TableFunction(function, pinned)
        self.described = (
            {"z": Description("... d")} if name in activations else _inputs_of_loss(function)
        )
        if name in losses:
            self.table.reduction = one_of(
                self.keys.pop("reduction", "sum"), REDUCTIONS, "reduction"
            )
            self.keys = {"gradients": ["a"]} | self.keys
        if function.least_units > 1 and isinstance(axes := self.keys.get("axes", {}), Mapping):
            self.keys["axes"] = {"d": [function.least_units, None], **axes}
        if function.default is not None and pinned is None:
            values = [function.default, *function.usual, *([0.0] if name in activations else [])]
            self.keys = {"settings": {"param": values}} | self.keys

    def _examples(self) -> Examples:
        if not are_examples(self.keys.get("inputs")):
            return Examples()
        given = self.keys.pop("inputs")
        values = [given] if is_array(given) else list(given)
        names = [name for name in self.described or () if name not in self.parameters.arrays]
        if self.described is None:
            names = parameter_names(
                len(values), *(f for f in (self.function, self.stands_for) if f is not None)
            )
        elif len(values) > len(names) or not all(map(is_array, values)):
            raise Misuse(
                f"inputs: expected an array for each of {', '.join(names)};"
                " any other value is a setting"
            )
        check_distinct([*names, *self.parameters.arrays])
        return read_examples(values, names)

    def _read_inputs(self) -> None:
        keys, both = self.keys, self.examples | self.parameters
        if self.described is None:
            given = self.examples.descriptions(not self.converts) or keys.get("inputs")
            if not isinstance(given, Mapping):
                return
            check_distinct([*given, *self.parameters.arrays])
            keys["inputs"] = {
                **given,
                **self.parameters.descriptions(not self.converts, bool(self.examples.arrays)),
            }
            described = {name: Description.of(keys["inputs"][name]) for name in both.arrays}
        else:
            described = self.described
            if self.table:
                if "inputs" in keys:
                    raise Misuse(
                        f"inputs: {self.stands_for} has its own, which are {', '.join(described)}"
                    )
                keys["inputs"] = described
            elif both.arrays and "inputs" not in keys:
                builtin = BUILTINS[self.operation]
                needed = [
                    name for name in described if name not in (*builtin.extra, *builtin.optional)
                ]
                keys["inputs"] = [name for name in described if name in (*both.arrays, *needed)]
            for name in both.arrays:
                one_of(name, described, "parameters")
        if both.arrays and isinstance(keys.get("axes", {}), Mapping):
            keys["axes"] = {**keys.get("axes", {}), **both.axes(described, self._first_settings())}
        self._read_gradients(both)

    def _first_settings(self) -> dict[str, Any]:
        values = self.keys.get("settings", {}).get("groups") if self.described else None
        return (
            {"groups": values[0] if isinstance(values, list) and values else 1}
            if self.described
            else {}
        )

    def _read_gradients(self, both: Examples) -> None:
        if idle := [name for name in both.dtypes if name not in both.gradients]:
            every = self.keys["inputs"]
            kinds = self.described or {name: Description.of(each) for name, each in every.items()}
            constants = BUILTINS[self.operation].constants if self.operation in BUILTINS else ()
            names = [
                name
                for name in every
                if kinds[name].kind == "real" and name not in (*idle, *constants)
            ]
            self.keys = {"gradients": names} | self.keys

    def _call_of(self, function: Any) -> FunctionCall:
        settings = self.keys.get("settings", {})
        names = list(settings) if isinstance(settings, Mapping) else []
        constants = self.examples.constants
        if is_module(function):
            dtype = (
                one_of(dtype_name(self.keys.get("dtype", "float64")), FORMATS, "dtype")
                if self.converts
                else None
            )
            return ModuleCall(function, names, constants, self.device, dtype)
        return FunctionCall(function, names, constants)

    def family(self, shape_of_loss: Callable[[], tuple[int, ...]] = tuple) -> Operations:
        both = self.examples | self.parameters
        held = tuple(
            name for name in both.dtypes if name not in self.keys.get("gradients", both.dtypes)
        )
        context = Context(
            self.framework,
            self.stands_for is None,
            both.arrays,
            held,
            tuple(self.parameters.arrays),
        )
        if self.table:
            self.table.shape_of_loss = shape_of_loss
        definition = self.table or (None if self.described else self._plain())
        return Operations(declare(self.keys | {"operation": self.operation}, definition, context))

    def _plain(self) -> Definition:
        kernel = (self.framework, self.call) if self.framework and self.call else None
        if kernel and self.stands_for is None:
            return Plain(kernel[1], [kernel[0]], self.device, kernel)
        likely = [self.framework] if self.framework else ["torch"] if self.examples.device else []
        return Plain(
            self._call_of(self.stands_for),
            frameworks.of_plain(self.stands_for, likely),
            self.device,
            kernel,
        )


def _inputs_of_loss(L: Function) -> dict[str, Description]:
    rule = L.targets if L.targets in ("signs", "distribution") else None
    low, high = _OUTPUTS.get((L.outputs or ("identity",))[0], (None, None))
    least, most = _TARGETS.get(L.targets, (None, None))
    return {
        "a": Description("n d", min=low, max=high),
        "y": Description("n d", min=least, max=most, targets=rule),
    }
