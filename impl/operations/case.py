"""An operation's case: its inputs and settings, and the gradient that arrives at its output."""

import math
import re
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from backcheck.impl.dtypes import FORMATS, Array, rounded
from backcheck.impl.maths import FLOATS, Maths
from backcheck.impl.operations.catalogue import BUILTINS, Builtin, go_together
from backcheck.impl.operations.description import LEADING, MAX_AXES, Shape, solved
from backcheck.impl.operations.settings import plain_setting, same
from backcheck.impl.reading.arrays import read_array
from backcheck.impl.reading.misuse import Misuse, brief, check_limit, one_of, record, version, whole
from backcheck.impl.result import Result

MAX_ENTRIES = 100_000_000  # in a case's arrays together
LAYOUTS = ("transposed", "permuted", "sliced", "expanded", "shared")
UPSTREAM = "upstream"


@dataclass(eq=False)
class OperationCase:
    operation: str  # a built-in's name, or else the plain version's with "()" after it
    dtype: str
    inputs: dict[str, Array]
    settings: dict[str, Any] = field(default_factory=dict)
    upstream: Any = None  # an array, or a list of them; None if the outputs are not known
    added_to: dict[str, Array] | None = None  # what the buffers hold, for code that adds
    dtypes: dict[str, str] = field(default_factory=dict)  # of inputs that have their own
    # These are for kernels.
    layouts: dict[str, str] = field(default_factory=dict)  # of inputs and the upstream gradient
    frozen: tuple[str, ...] = ()
    directions: dict[str, Array] | None = None  # for second-order and forward-mode checks
    seed: int | None = None  # for the global generators, if the function draws from them
    steps: Any = None  # a saved case's tape, as data
    buffers: dict[str, Array] = field(default_factory=dict)  # only a candidate's copy has them

    @classmethod
    def from_dict(cls, document: Any) -> "OperationCase":
        optional = ["format", "dtype", "settings", "buffers", "dtypes", "layouts", "frozen"]
        optional += ["directions", "seed", "steps"]
        if isinstance(document, Mapping) and document.get("format") is not None:
            version(document["format"], latest=2)  # first, since a later one may have other keys
        given = record(document, "case", ["operation", "inputs", UPSTREAM], optional)
        given = {key: value for key, value in given.items() if value is not None}
        dtype = one_of(given.get("dtype", "float64"), FORMATS, "dtype")
        case = cls(checked_operation(given.get("operation")), dtype, {})
        _read_inputs(case, given)
        _read_gradients(case, given)
        for name, layout in _named(given.get("layouts", {}), "layouts").items():
            one_of(name, [*case.inputs, UPSTREAM], "layouts")
            case.layouts[name] = one_of(layout, LAYOUTS, f"layouts.{name}")
        if not isinstance(frozen := given.get("frozen", []), list | tuple):
            raise Misuse(f"frozen: expected a list of names, got {brief(frozen)}")
        case.frozen = tuple(one_of(name, case.inputs, "frozen") for name in frozen)
        case.seed = whole(given["seed"], "seed", 0) % 2**32 if "seed" in given else None
        case.steps = given.get("steps")
        check_limit(case.entries, MAX_ENTRIES, "entries")
        return case

    def to_dict(self, array: Callable[[Array], Any] = np.ndarray.tolist) -> dict[str, Any]:
        """The JSON form. `array` converts the data of each array of floats."""

        def packed(arrays: Mapping[str, Array] | None) -> dict[str, Any]:
            typed = self.builtin is None
            return {name: pack(each, array, typed) for name, each in (arrays or {}).items()}

        upstream = [pack(each, array) for each in self.upstreams]
        document = {
            "format": 2,
            "operation": self.operation,
            "dtype": self.dtype,
            "inputs": packed(self.inputs),
            "settings": {key: _listed(value) for key, value in self.settings.items()},
            UPSTREAM: upstream if self.several else next(iter(upstream), None),
        }
        more = {
            "buffers": packed(self.added_to),
            "dtypes": dict(self.dtypes),
            "layouts": dict(self.layouts),
            "frozen": list(self.frozen),
            "directions": packed(self.directions),
            "seed": self.seed,
            "steps": self.steps,
        }
        return document | {key: value for key, value in more.items() if value or value == 0}

    def copy(self) -> "OperationCase":
        """A row-major copy that shares nothing, for code that may write to it."""

        def copied(arrays: dict[str, Array]) -> dict[str, Array]:
            return {name: array.copy() for name, array in arrays.items()}

        upstream = [np.array(each, order="C") for each in self.upstreams]
        return replace(
            self,
            inputs=copied(self.inputs),
            settings=dict(self.settings),
            upstream=upstream if self.several else next(iter(upstream), None),
            added_to=self.added_to and copied(self.added_to),
            directions=self.directions and copied(self.directions),
            buffers=copied(self.buffers),
        )

    def arranged(self, names: list[str], settings: Mapping[str, list[Any]]) -> "OperationCase":
        """In the order of these inputs and settings, and with each setting as it is there."""
        if self.inputs.keys() != set(names) or self.settings.keys() != settings.keys():
            return self

        def ordered(arrays: dict[str, Array]) -> dict[str, Array]:
            return {name: arrays[name] for name in names if name in arrays}

        def declared(key: str) -> Any:
            value = self.settings[key]
            return next((each for each in settings[key] if same(each, value)), value)

        return replace(
            self,
            inputs=ordered(self.inputs),
            settings={key: declared(key) for key in settings},
            added_to=self.added_to and ordered(self.added_to),
        )

    def dtype_of(self, name: str) -> str:
        return self.dtypes.get(name, self.dtype)

    @property
    def builtin(self) -> Builtin | None:
        return BUILTINS.get(self.operation)

    @property
    def filled(self) -> bool:
        """Whether its buffers hold more than zeros."""
        return any(array.any() for array in (self.added_to or {}).values())

    @property
    def several(self) -> bool:
        return isinstance(self.upstream, list)

    @property
    def upstreams(self) -> list[Array]:
        if self.upstream is None:
            return []
        return self.upstream if self.several else [self.upstream]

    @property
    def reals(self) -> dict[str, Array]:
        return {name: array for name, array in self.inputs.items() if array.dtype.kind == "f"}

    @property
    def parameters(self) -> int:
        return sum(array.size for array in self.inputs.values())

    @property
    def entries(self) -> int:
        return self.parameters + sum(array.size for array in self.upstreams)

    @property
    def work(self) -> int:
        """In a network's products: an entry goes through some tens of steps."""
        return 10 * self.entries

    @property
    def shapes(self) -> set[tuple[int, ...]]:
        return {array.shape for array in self.inputs.values()}

    @property
    def summary(self) -> str:
        shapes = [f"{name} {list(array.shape)}" for name, array in self.inputs.items()]
        return ", ".join([*(shapes if len(shapes) < 7 else [*shapes[:4], "..."]), self.dtype])


def pack(
    array: Array, convert: Callable[[Array], Any] = np.ndarray.tolist, typed: bool = False
) -> dict[str, Any]:
    """A `typed` index or mask says what it is, since JSON does not tell 1 from 1.0."""
    flat = np.ravel(array)
    if flat.dtype.kind == "f":
        return {"shape": list(np.shape(array)), "data": convert(flat)}
    kind = {"dtype": flat.dtype.name} if typed else {}
    return {"shape": list(array.shape), "data": flat.tolist(), **kind}


def shape_of(packed: Mapping[str, Any], prefix: str) -> Shape:
    """Once its data is known to be a list of that many. `prefix` leads up to the faulty key."""
    shape, data = packed["shape"], packed["data"]
    if not isinstance(shape, list | tuple) or len(shape) > 2 * MAX_AXES:
        raise Misuse(f"{prefix}shape: expected a list of sizes, got {brief(shape)}")
    shape = tuple(whole(n, f"{prefix}shape", 0) for n in shape)
    if math.prod(filter(None, shape)) > MAX_ENTRIES:
        raise Misuse(f"{prefix}shape: {brief(shape)} is past the limit of {MAX_ENTRIES:,} entries")
    is_list = isinstance(data, list | tuple | np.ndarray)
    if not is_list or len(data) != math.prod(shape):
        got = f"one of {len(data):,}" if is_list else brief(data)
        raise Misuse(
            f"{prefix}data: the shape {list(shape)} needs a flat list of {math.prod(shape):,},"
            f" got {got}"
        )
    return shape


def unpack(value: Any, dtype: str, place: str) -> Array:
    given = record(value, place, ["shape", "data"], ["dtype"])
    shape, data = shape_of(given, f"{place}."), given["data"]
    kind = one_of(given.get("dtype", dtype), [dtype, "int64", "bool"], f"{place}.dtype")
    if kind in FORMATS and not len(data):  # an output may be empty
        return rounded(np.zeros(shape), kind)
    if kind in FORMATS:
        return read_array(data, 1, kind, f"{place}.data").reshape(shape)
    if kind == "bool":
        if not all(entry in (0, 1) for entry in data):
            raise Misuse(f"{place}.data: a mask holds true and false")
        return np.array(data, bool).reshape(shape)
    indices = [whole(entry, f"{place}.data", -(2**62)) for entry in data]
    return np.array([min(index, 2**62) for index in indices], np.int64).reshape(shape)


def _listed(value: Any) -> Any:
    return list(map(_listed, value)) if isinstance(value, tuple) else value


def checked_operation(name: Any) -> str:
    if isinstance(name, str) and re.fullmatch(r"\w{1,100}\(\)", name, re.ASCII):
        return name
    return one_of(name, BUILTINS, "operation")


def _named(value: Any, place: str) -> Mapping[str, Any]:
    if not isinstance(value, Mapping):
        raise Misuse(f"{place}: expected an object, got {brief(value)}")
    for name in value:
        check_name(name, place)
    return value


def check_name(name: Any, place: str) -> None:
    if not isinstance(name, str) or not re.fullmatch(r"[\w.-]{1,200}", name):
        raise Misuse(f"{place}: {brief(name)} is no name: use letters, digits, _, - and .")


def _read_inputs(case: OperationCase, given: dict[str, Any]) -> None:
    builtin, inputs = case.builtin, _named(given.get("inputs"), "inputs")
    for name, dtype in _named(given.get("dtypes", {}), "dtypes").items():
        case.dtypes[one_of(name, inputs, "dtypes")] = one_of(dtype, FORMATS, f"dtypes.{name}")
    for name, value in inputs.items():
        kind = builtin.inputs[one_of(name, builtin.inputs, "inputs")].kind if builtin else "real"
        dtype = {"real": case.dtype_of(name), "index": "int64", "mask": "bool"}[kind]
        case.inputs[name] = unpack(value, dtype, f"inputs.{name}")
        if not case.inputs[name].size:
            raise Misuse(f"inputs.{name}: an input cannot be empty")
        if builtin and (case.inputs[name].dtype.kind, kind) not in zip(
            "fib", ("real", "index", "mask")
        ):
            raise Misuse(f"inputs.{name}: expected {dtype}")
    if not case.reals:
        raise Misuse("inputs: a case needs at least one of real numbers")
    settings = _named(given.get("settings", {}), "settings")
    if builtin is None:
        case.settings = {key: plain_setting(v, f"settings.{key}") for key, v in settings.items()}
        return
    record(settings, "settings", [], builtin.settings)
    for key, setting in builtin.settings.items():
        case.settings[key] = setting.check(settings.get(key, setting.default), f"settings.{key}")
    check_given(builtin, list(case.inputs))
    for problem in problems(case):
        raise Misuse(problem)
    # A short file can ask for a great deal: by its padding, or by two long axes that meet.
    sizes = solved(builtin.inputs, {k: x.shape for k, x in case.inputs.items()}, case.settings)
    check_limit(builtin.largest_step(sizes, case.settings), MAX_ENTRIES, "entries in one step")


def _read_gradients(case: OperationCase, given: dict[str, Any]) -> None:
    def real(value: Any, dtype: str, place: str) -> Array:
        if (array := unpack(value, dtype, place)).dtype.kind != "f":
            raise Misuse(f"{place}: expected {dtype}")
        return array

    def like_inputs(key: str) -> dict[str, Array] | None:
        arrays = {}
        for name, value in _named(given.get(key, {}), key).items():
            arrays[name] = real(
                value, case.dtype_of(one_of(name, case.reals, key)), f"{key}.{name}"
            )
            if arrays[name].shape != case.inputs[name].shape:
                raise Misuse(f"{key}.{name}: expected the shape {case.inputs[name].shape}")
        return arrays or None

    if isinstance(upstream := given.get(UPSTREAM), list):
        case.upstream = [real(v, case.dtype, f"{UPSTREAM} {n}") for n, v in enumerate(upstream, 1)]
    elif upstream is not None:
        case.upstream = real(upstream, case.dtype, UPSTREAM)
    n = case.builtin.outputs if case.builtin else len(case.upstreams)
    if len(case.upstreams) != n or (case.builtin and case.several != (n > 1)):
        expected = "one array" if n == 1 else f"a list of {n} arrays"
        raise Misuse(f"{UPSTREAM}: {case.operation} needs {expected}")
    case.added_to, case.directions = like_inputs("buffers"), like_inputs("directions")
    for name in case.added_to or ():
        if case.builtin and name in case.builtin.constants:
            raise Misuse(f"buffers: {name!r} has no gradient")


def check_given(builtin: Builtin, names: list[str]) -> None:
    for name in builtin.inputs:
        if name not in (*names, *builtin.extra, *builtin.optional):
            raise Misuse(f"inputs: {builtin.name} needs {name!r}")
    if ("mean" in names) != ("variance" in names):
        raise Misuse("inputs: give both mean and variance, or neither")


def problems(case: OperationCase) -> Iterator[str]:
    """What keeps the inputs from being a built-in's."""
    builtin, settings = case.builtin, case.settings
    if builtin is None:
        return
    if not go_together(settings):
        yield "settings: the padding may be at most half of the size"
    shapes = {name: array.shape for name, array in case.inputs.items()}
    sizes = solved(builtin.inputs, shapes, settings)
    for name, shape in shapes.items():
        description = builtin.inputs[name]
        expected = description.shape(sizes | settings)
        stretches = builtin.broadcasts and shape[-2:] == expected[-2:]
        if shape != expected and not (stretches and _broadcasts(shape[:-2], sizes[LEADING])):
            yield f"inputs.{name}: has shape {shape}, where {description.axes!r} is {expected}"
        if description.kind == "index":
            counted = case.inputs[name][case.inputs[name] != settings.get("ignore_index")]
            if not ((counted >= 0) & (counted < description.bound(sizes))).all():
                yield f"inputs.{name}: each must be from 0 to {description.bound(sizes) - 1}"
    for axis, (least, multiple) in builtin.demands(sizes, settings).items():
        if sizes[axis] % multiple or (sizes[axis] < least and "mean" not in shapes):
            yield f"inputs: the axis {axis} must be at least {least}, and a multiple of {multiple}"


def _broadcasts(shape: tuple[int, ...], to: tuple[int, ...]) -> bool:
    return all(n in (1, wanted) for n, wanted in zip(shape[::-1], to[::-1]))


@np.errstate(all="ignore")
def loops(case: OperationCase, m: Maths = FLOATS) -> Result:
    """The plain loops' result for a built-in, with the gradient of each input that has one."""
    if (builtin := case.builtin) is None:
        raise Misuse(f"case: {case.operation} is no built-in operation, so it has no plain loops")

    def numbers(array: Array) -> Array:
        if array.dtype.kind != "f":
            return array
        return np.array([m.number(each) for each in array.ravel().tolist()], object).reshape(
            array.shape
        )

    upstream = list(map(numbers, case.upstreams))
    inputs = {name: numbers(array) for name, array in case.inputs.items()}
    outputs, found = builtin.loops(
        m, upstream if case.several else upstream[0], **inputs, **case.settings
    )
    gradients = {name: np.array(found[name], float) for name in case.inputs if name in found}
    for name, before in (case.added_to or {}).items():
        gradients[name] = gradients.get(name, 0) + before
    if case.several:
        return Result(outputs=[np.array(each, float) for each in outputs], gradients=gradients)
    return Result(outputs=np.array(outputs, float), gradients=gradients)
