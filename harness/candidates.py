"""Marking a Python function as a candidate."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import update_wrapper
from typing import Any, Never

from backcheck.families import family_of
from backcheck.impl.operations.catalogue import BUILTINS
from backcheck.impl.reading.misuse import Misuse, brief, one_of
from backcheck.impl.result import Result
from backcheck.kernels.declaring import Declaring
from backcheck.properties.engine.family import Family
from backcheck.properties.operations.keys import refuse_kernel_keys


@dataclass(eq=False)
class Candidate:
    """A function `Case -> Result` with what it supports. It stays callable."""

    function: Callable[[Any], Result]
    family: Family[Any, Any] = field(repr=False)
    compiles: bool = False  # anew for each shape, perhaps, so that any call may be slow

    def __post_init__(self) -> None:
        self.__name__ = type(self.function).__name__
        update_wrapper(self, self.function, updated=())

    @property
    def declaration(self) -> Any:
        return self.family.declaration

    def __call__(self, case: Any) -> Result:
        return self.function(case)

    def __get__(self, instance: object, owner: type | None = None) -> "Candidate":
        """As a method, it is bound like the function that it marks."""
        bind = getattr(self.function, "__get__", None)
        return Candidate(bind(instance, owner), self.family) if bind else self


def candidate(
    *unnamed: Never, **declaration: Any
) -> Callable[[Callable[[Any], Result]], Candidate]:
    """Say what a function supports. The keys are those of the declaration."""
    if unnamed:
        raise Misuse("candidate takes keywords: @backcheck.candidate(activations=..., losses=...)")
    family = _family(declaration)
    return lambda function: Candidate(function, family)


def _family(keys: dict[str, Any]) -> Family[Any, Any]:
    if (operation := keys.pop("operation", None)) is None:
        return family_of(keys)
    refuse_kernel_keys(keys)
    if isinstance(operation, str):
        one_of(operation, BUILTINS, "operation")
    return Declaring(None, operation, keys).family()


def marked(value: object) -> Candidate:
    if not isinstance(value, Candidate):
        name = getattr(value, "__name__", None) or brief(value)
        raise Misuse(f"{name} is not a candidate: mark it with @backcheck.candidate(...)")
    return value
