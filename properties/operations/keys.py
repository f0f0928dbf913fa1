"""Reading and checking the keys of an operation's declaration."""

from collections.abc import Collection, Mapping
from dataclasses import replace
from itertools import product
from typing import Any

from backcheck.impl.operations.case import (
    MAX_ENTRIES,
    UPSTREAM,
    check_given,
    check_name,
    checked_operation,
)
from backcheck.impl.operations.catalogue import BUILTINS, Builtin, go_together
from backcheck.impl.operations.description import LEADING, Description, axis_names, dtype_name
from backcheck.impl.operations.settings import plain_setting
from backcheck.impl.reading.misuse import (
    Misuse,
    brief,
    check_limit,
    flag,
    one_of,
    record,
    whole,
    within,
)
from backcheck.oracles.operations.definitions import Definition, Form
from backcheck.oracles.operations.saved import Saved
from backcheck.properties.engine.keys import PRECISION, as_json, precision_of
from backcheck.properties.operations.axes import Axes
from backcheck.properties.operations.declaration import Context, Declaration

FOR_KERNELS: dict[str, Any] = {
    "overwrites": [],
    "contiguous": False,
    "order": 1,
    "forward_mode": False,
}
DEFAULTS: dict[str, Any] = {
    **{"inputs": None, "axes": {}, "settings": {}, "gradients": None, "adds": False},
    **PRECISION,
    **FOR_KERNELS,
}
_FOR_NETWORKS = {
    **dict.fromkeys(["sizes", "batch", "width", "outputs"], 'give axes, as in axes={"d": [1, 64]}'),
    **dict.fromkeys(
        ["depth", "same_activation"], "an operation has no layers, so only axes is left to set"
    ),
    **dict.fromkeys(
        ["activations", "losses"], "name the one function as stands_for, or as the operation"
    ),
    **dict.fromkeys(
        ["returns", "learning_rate", "l2"], "check a whole network with candidate(activations=...)"
    ),
    "bias": 'leave it out of inputs, as in inputs=["x", "weight"]',
    "targets": "give a plain version, and describe its labels in inputs with backcheck.index",
    "reduction": 'give it in settings, as in settings={"reduction": ["mean"]}',
    "define": "give a plain version",
}
MAX_INPUTS = 1000


def refuse_network_keys(given: Collection[str]) -> None:
    for key in given:
        if key in _FOR_NETWORKS:
            raise Misuse(f"{key}: only a network has this key; {_FOR_NETWORKS[key]}")


def refuse_kernel_keys(given: Collection[str]) -> None:
    for key in given:
        if key in FOR_KERNELS:
            raise Misuse(f"{key}: only backcheck.kernel takes this key")


def declare(
    given: Any, definition: Definition | None = None, context: Context = Context()
) -> Declaration:
    """Without a `definition`, an operation that is not built in has only the steps in its cases."""
    refuse_network_keys(given)
    given = record(given, "declaration", ["operation"], DEFAULTS)
    given |= {key: dtype_name(given[key]) for key in ("dtype", "accumulate") if key in given}
    given = as_json(_with_descriptions_as_data(given))
    keys = DEFAULTS | {key: value for key, value in given.items() if value is not None}
    builtin = BUILTINS.get(operation := checked_operation(keys.get("operation")))
    inputs = _builtin_inputs(builtin, keys["inputs"]) if builtin else _described(keys["inputs"])
    precision, largest = precision_of(keys)
    declared = Declaration(
        operation=operation,
        definition=Form() if builtin else definition or Saved(),
        context=context,
        inputs=inputs,
        axes=Axes.of(keys["axes"], axis_names(inputs.values())),
        settings=_settings(builtin, keys["settings"]),
        gradients=_gradients(builtin, inputs, keys["gradients"]),
        precision=precision,
        largest=largest,
        adds=flag(keys["adds"], "adds"),
        overwrites=_names(keys["overwrites"], [*inputs, UPSTREAM], "overwrites"),
        contiguous=flag(keys["contiguous"], "contiguous"),
        order=whole(keys["order"], "order"),
        forward_mode=flag(keys["forward_mode"], "forward_mode"),
        given=given,
    )
    if declared.order > 2:
        raise Misuse(f"order: expected 1 or 2, got {declared.order}")
    return _reachable(declared)


def _with_descriptions_as_data(given: dict[str, Any]) -> dict[str, Any]:
    if not isinstance(inputs := given.get("inputs"), Mapping):
        return given
    return given | {
        "inputs": {k: v.to_json() if isinstance(v, Description) else v for k, v in inputs.items()}
    }


def _names(value: Any, valid: Collection[str], place: str) -> tuple[str, ...]:
    value = [value] if isinstance(value, str) else value
    if not isinstance(value, list):
        raise Misuse(f"{place}: expected a list of names, got {brief(value)}")
    names = tuple(one_of(name, valid, place) for name in value)
    if len(set(names)) < len(names):
        raise Misuse(f"{place}: a name is given twice in {brief(value)}")
    return names


def _builtin_inputs(builtin: Builtin, given: Any) -> dict[str, Description]:
    usual = [name for name in builtin.inputs if name not in builtin.extra]
    if isinstance(given, Mapping):
        raise Misuse(
            f"inputs: {builtin.name} takes a list of names, such as {usual}; sizes go in axes"
        )
    names = _names(usual if given is None else given, builtin.inputs, "inputs")
    check_given(builtin, list(names))
    return {name: builtin.inputs[name] for name in names}


def _described(given: Any) -> dict[str, Description]:
    if not isinstance(given, Mapping) or not given:
        example = '{"x": "... d", "weight": "d"}'
        raise Misuse(f"inputs: describe each, as in {example}, or give a tuple of example arrays")
    check_limit(len(given), MAX_INPUTS, "inputs")
    inputs = {}
    for name, value in given.items():
        check_name(name, "inputs")
        if name == UPSTREAM:
            raise Misuse(
                f"inputs: {UPSTREAM!r} names the gradient that arrives; choose another name"
            )
        with within(f"inputs.{name}"):
            inputs[name] = Description.of(value)
            if any(term and term.over for term in inputs[name].terms):
                raise Misuse(
                    'an axis cannot be divided: name the quotient, and write "h*d" for the whole'
                )
    return inputs


def _gradients(
    builtin: Builtin | None, inputs: dict[str, Description], given: Any
) -> tuple[str, ...]:
    constants = builtin.constants if builtin else ()
    have = [name for name, each in inputs.items() if each.kind == "real" and name not in constants]
    for name in _names(given or [], inputs, "gradients"):
        if name not in have:
            raise Misuse(f"gradients: {name!r} has none")
    if not (names := _names(have if given is None else given, have, "gradients")):
        raise Misuse("gradients: at least one input of real numbers must have one")
    return names


def _settings(builtin: Builtin | None, given: Any) -> dict[str, list[Any]]:
    if not isinstance(given, Mapping):
        raise Misuse(
            f'settings: expected names with their values, as in {{"eps": [1e-5]}},'
            f" got {brief(given)}"
        )
    table = builtin.settings if builtin else {}
    settings = {key: [setting.default] for key, setting in table.items()}
    for key, values in given.items():
        check_name(key, "settings")
        if builtin and not table:
            raise Misuse(f"settings: {builtin.name} has none, but {key!r} is given")
        setting = table[one_of(key, table, "settings")] if builtin else None
        if setting and values == "any":
            values = [setting.default, *setting.others]
        if not isinstance(values, list) or not 0 < len(values) <= 1000:
            also = ' or "any"' if builtin else ""
            raise Misuse(f"settings.{key}: expected a list of values{also}, got {brief(values)}")
        check = setting.check if setting else plain_setting
        settings[key] = [check(value, f"settings.{key}") for value in values]
    return settings


def _reachable(declared: Declaration) -> Declaration:
    """Without what "any" drew in vain. A value that was named must suit some case."""
    axes, settings, named = declared.axes, declared.settings, declared.given.get("settings") or {}
    least: dict[str, Any] = {name: allowed[0] for name, allowed in axes.free.items()}
    least[LEADING] = (1,) * min(axes.ranks, default=0)
    check_limit(
        declared.entries(axes.completed(least), {key: v[0] for key, v in settings.items()}),
        MAX_ENTRIES,
        "entries",
    )
    if not declared.builtin:
        return declared
    roomy = least | {LEADING: (2,) * max(axes.ranks, default=0)}
    some = (dict(zip(settings, values)) for values in product(*(v[:12] for v in settings.values())))
    fitting = [each for each in some if go_together(each) and declared.fitted(roomy, each)]
    kept = {}
    for key, values in settings.items():
        kept[key] = [v for v in values[:12] if any(each[key] == v for each in fitting)] + values[
            12:
        ]
        if not kept[key] or (kept[key] != values and named.get(key) != "any"):
            idle = next(value for value in values if value not in kept[key])
            raise Misuse(
                "no case satisfies the declaration:"
                f" the axes and settings leave no room for {key}={idle}"
            )
    return replace(declared, settings=kept)
