"""Marking a Python function as a candidate."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import update_wrapper
from typing import Any, Never

from backcheck.families import family_of
from backcheck.impl.network.case import Case
from backcheck.impl.reading.misuse import Misuse, brief
from backcheck.impl.result import Result
from backcheck.properties.engine.family import Family


@dataclass(eq=False)
class Candidate:
    """A function `Case -> Result` with what it supports. It stays callable."""

    function: Callable[[Case], Result]
    family: Family[Any, Any] = field(repr=False)
    compiles: bool = False  # anew for each shape, perhaps, so that any call may be slow

    def __post_init__(self) -> None:
        self.__name__ = type(self.function).__name__
        update_wrapper(self, self.function, updated=())

    @property
    def declaration(self) -> Any:
        return self.family.declaration

    def __call__(self, case: Case) -> Result:
        return self.function(case)

    def __get__(self, instance: object, owner: type | None = None) -> "Candidate":
        """As a method, it is bound like the function that it marks."""
        bind = getattr(self.function, "__get__", None)
        return Candidate(bind(instance, owner), self.family) if bind else self


def candidate(
    *unnamed: Never, **declaration: Any
) -> Callable[[Callable[[Case], Result]], Candidate]:
    """Say what a function supports. The keys are those of the declaration."""
    if unnamed:
        raise Misuse("candidate takes keywords: @backcheck.candidate(activations=..., losses=...)")
    family = family_of(declaration)
    return lambda function: Candidate(function, family)


def marked(value: object) -> Candidate:
    if not isinstance(value, Candidate):
        name = getattr(value, "__name__", None) or brief(value)
        raise Misuse(f"{name} is not a candidate: mark it with @backcheck.candidate(...)")
    return value
