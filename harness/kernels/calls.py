"""Calling a user's function or module on a case's inputs and settings."""

import copy
import inspect
import sys
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from backcheck.impl.reading.misuse import Misuse, brief
from backcheck.kernels.examples import Examples, arguments, read_examples


def is_module(value: Any) -> bool:
    torch = sys.modules.get("torch")  # None also where a test has barred its import
    return torch is not None and isinstance(value, torch.nn.Module)


def parameters_of(*functions: Any) -> Examples:
    """Those of the modules among them, which must agree."""
    each = [dict(function.named_parameters()) for function in functions if is_module(function)]
    if not each:
        return Examples()
    shapes = [{name: tuple(value.shape) for name, value in found.items()} for found in each]
    for name in sorted(shapes[0].keys() | shapes[-1].keys()):
        if shapes[0].get(name) != shapes[-1].get(name):
            has = [f"the shape {found[name]}" if name in found else "none" for found in shapes]
            raise Misuse(
                "the modules' parameters are matched by name,"
                f" but for {name!r} one has {has[0]} and the other {has[1]}"
            )
    found = read_examples(list(each[0].values()), list(each[0]))
    return replace(
        found,
        gradients=[name for name in found.gradients if each[0][name].requires_grad],
        constants={},
    )


def _takes(function: Any, *args: Any, **keys: Any) -> bool:
    try:
        inspect.signature(function).bind(*args, **keys)
    except (TypeError, ValueError):
        return False
    return True


class FunctionCall:
    def __init__(
        self, function: Any, settings: Sequence[str], constants: Mapping[int, Any]
    ) -> None:
        """`settings` are those that it is given."""
        if not callable(function):
            raise Misuse(f"expected a function, got {brief(function)}")
        self.function: Any = (
            getattr(function, "apply", None) if inspect.isclass(function) else function
        )
        if self.function is None:
            raise Misuse(f"{function.__name__} is a class: give an instance of it")
        self.settings, self.constants = settings, constants

    def __call__(self, inputs: Mapping[str, Any], settings: Mapping[str, Any]) -> Any:
        return self.function(
            *arguments(list(inputs.values()), self.constants), *map(settings.get, self.settings)
        )


class ModuleCall(FunctionCall):
    """On a copy of the module, whose parameters and buffers are set anew for each call."""

    def __init__(
        self,
        module: Any,
        settings: Sequence[str],
        constants: Mapping[int, Any],
        device: Any,
        dtype: str | None,
    ) -> None:
        """With a `dtype`, the module is converted to it."""
        torch = sys.modules["torch"]
        with torch.inference_mode(False):
            module = copy.deepcopy(module).to(device, dtype and getattr(torch, dtype))
        super().__init__(module, settings, constants)
        self.submodules = {id(each): name for name, each in module.named_modules() if name}
        self.buffers = dict(module.named_buffers())
        self.dtypes = {name: each.dtype for name, each in module.named_parameters()}

    def __call__(self, inputs: Mapping[str, Any], settings: Mapping[str, Any]) -> Any:
        state = {name: each for name, each in inputs.items() if name in self.dtypes}
        given = arguments(
            [each for name, each in inputs.items() if name not in state], self.constants
        )
        widened = all(
            each.dtype.itemsize == 8 for each in inputs.values() if each.is_floating_point()
        )
        for name, buffer in self.buffers.items():
            state[name] = (
                buffer.double().clone()
                if widened and buffer.is_floating_point()
                else buffer.clone()
            )
        values = list(map(settings.get, self.settings))
        # A module that stands for a built-in holds its own settings.
        given += values if values and _takes(self.function.forward, *given, *values) else []
        return sys.modules["torch"].func.functional_call(self.function, state, tuple(given))
