"""What says how an operation should behave: a built-in's form, or the user's plain version."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from importlib import import_module
from typing import Any

import numpy as np

from backcheck.impl.dtypes import Array
from backcheck.impl.operations.case import OperationCase, loops
from backcheck.impl.reading.arrays import on_host
from backcheck.impl.reading.misuse import Misuse
from backcheck.impl.result import Result
from backcheck.impl.table import Function
from backcheck.oracles.operations.forms import FORMS, LOSSES, step
from backcheck.oracles.recorders.common import Call, Untraceable, outputs_of, seeded
from backcheck.oracles.recorders.differences import TooLarge, differenced
from backcheck.oracles.tape import functions as F
from backcheck.oracles.tape.step import Step, Tape, variable

_LOOPED = 2000  # entries of a case, up to which the plain loops give a second opinion


class Undefined(Exception):
    """The definition raised an error on a case."""


class Definition(ABC):
    foreign = False  # whether its tape comes from a recorder, and so may not be what was meant

    @abstractmethod
    def record(self, case: OperationCase, wanted: Sequence[str]) -> Tape:
        """Raises `Undefined`, or `TooLarge`."""

    def second_opinion(
        self, case: OperationCase, wanted: Sequence[str], wide: bool
    ) -> Result | None:
        """Found without the tape: in float64 if `wide`, and else in the case's dtype."""
        return None


def _tape_of(form: Callable[..., Any], case: OperationCase, wanted: Sequence[str]) -> Tape:
    inputs = {name: variable(name, array, name in wanted) for name, array in case.reals.items()}
    outputs = form(**case.inputs | inputs, **case.settings)
    return Tape(inputs, outputs_of(outputs, lambda each: isinstance(each, Step)))


class Form(Definition):
    def record(self, case: OperationCase, wanted: Sequence[str]) -> Tape:
        return _tape_of(FORMS[case.operation], case, wanted)

    def second_opinion(
        self, case: OperationCase, wanted: Sequence[str], wide: bool
    ) -> Result | None:
        return loops(replace(case, added_to=None)) if wide and case.entries <= _LOOPED else None


@dataclass
class TableFunction(Definition):
    """An activation of z, or a loss of a and y."""

    function: Function
    pinned: float | None
    reduction: str = "sum"
    shape_of_loss: Callable[[], tuple[int, ...]] = tuple  # the kernel's, on 2 samples of 3 outputs

    def record(self, case: OperationCase, wanted: Sequence[str]) -> Tape:
        return _tape_of(self._activation if "z" in case.inputs else self._loss, case, wanted)

    def _activation(self, z: Step, param: float | None = None) -> Step:
        f, param = self.function, self.pinned if param is None else param
        with step(f.name, f"y = {f.name}(z)"):
            return f.value(_STEPS, z, param) if f.formula else F.ACTIVATIONS[f.name](z, param)

    def _loss(self, a: Step, y: Step, param: float | None = None) -> Step:
        L = self.function
        param = self.pinned if param is None else param
        shape = self.shape_of_loss()
        with step(L.name, f"loss = {L.name}(a, y)"):
            terms: Step = LOSSES[L.name](a, y) if L.name in LOSSES else L.value(_STEPS, a, y, param)
        with step("reduction", "Σ loss, divided as the reduction says"):
            if shape[:1] == (2,):
                return terms if shape == (2, 3) else terms.sum(1, keepdims=shape == (2, 1))
            n, d = a.shape
            divisor = {"sum": 1, "mean": n, "mean_outputs": d, "mean_all": n * d}[self.reduction]
            return terms.sum() / divisor


_STEPS = F.StepMaths()


class Plain(Definition):
    """A function of the user's. It is the kernel's `own` forward pass if there is no other."""

    foreign = True

    def __init__(
        self,
        call: Call,
        frameworks: Sequence[str],
        device: Any = "cpu",
        kernel: tuple[str, Call] | None = None,
    ) -> None:
        """Of the `frameworks`, the first in which it runs is kept. `kernel` has its framework."""
        self.call = call
        self.frameworks = list(frameworks)
        self.device = device
        self.kernel = kernel
        self.own = kernel is not None and kernel[1] is call
        self.traceable: bool | None = None  # as the first case showed

    def record(self, case: OperationCase, wanted: Sequence[str]) -> Tape:
        errors: list[str] = []
        for framework in self.frameworks:
            recorder = import_module(f"backcheck.oracles.recorders.{framework}_recorder")
            try:
                tape = self._recorded(recorder, case, wanted)
            except (TooLarge, MemoryError):
                raise
            except Misuse:
                if not errors:  # or else this framework was only a guess
                    raise
            except Undefined as error:
                errors.append(str(error))
            except (Exception, SystemExit) as error:
                first_line = str(error).strip().partition("\n")[0][:200]
                errors.append(f"raised {type(error).__name__}: {first_line}")
            else:
                self.frameworks = [framework]
                return tape
        raise Undefined(errors[0])

    def _recorded(self, recorder: Any, case: OperationCase, wanted: Sequence[str]) -> Tape:
        tape = None if self.traceable is False else self._traced(recorder, case, wanted)
        traced = tape is not None
        tape = tape or self._differenced(recorder, case, wanted)
        if not tape.outputs:
            raise Undefined("returned no array of real numbers")
        self.traceable = traced if self.traceable is None else self.traceable
        return tape

    def _traced(self, recorder: Any, case: OperationCase, wanted: Sequence[str]) -> Tape | None:
        def traced(case: OperationCase) -> Tape:
            with seeded(case.seed):
                return recorder.record(self.call, case, wanted, self.device, self.own)  # type: ignore[no-any-return]

        try:
            tape = traced(case)
            # Work that a recorder cannot see leaves a constant, which then follows the inputs.
            if self.own and self.frameworks == ["torch"]:
                twins = (traced(_nudged(case, share)) for share in (2**-3, 2**-6))
                return tape if any(_same_constants(tape, twin) for twin in twins) else None
        except Untraceable:
            return None
        return tape

    def _differenced(self, recorder: Any, case: OperationCase, wanted: Sequence[str]) -> Tape:
        def evaluate(case: OperationCase) -> list[Array]:
            with seeded(case.seed):
                return recorder.evaluate(self.call, case, self.device)  # type: ignore[no-any-return]

        try:
            return differenced(evaluate, case, wanted)
        except TooLarge:
            raise
        except Exception as error:
            if case.dtype == "float64" and not isinstance(error, Untraceable):
                raise
            reason = str(error).strip().partition("\n")[0][:200]
            subject = "the forward pass" if self.own else "the plain version"
            raise Misuse(
                f"{subject} can be neither traced nor differenced in float64 ({reason}). Give a"
                " plain version that is made of PyTorch's, JAX's or NumPy's own operations"
            ) from None

    def second_opinion(
        self, case: OperationCase, wanted: Sequence[str], wide: bool
    ) -> Result | None:
        [framework, *_] = self.frameworks
        if (
            framework == "numpy" or self.own or not self.traceable
        ):  # each was confirmed as it was made
            return None
        recorder = import_module(f"backcheck.oracles.recorders.{framework}_recorder")
        rules = partial(recorder.own_rules, case=case, wanted=wanted, device=self.device)
        try:
            with seeded(case.seed):
                found = recorder.differentiate(
                    self.call, case, wanted, self.device, "float64" if wide else None
                )
                custom = rules(self.call) if self.kernel and self.kernel[0] == framework else set()
                shares_rule = bool(self.kernel and custom and custom & rules(self.kernel[1]))
        except Exception:  # it may hold constants of a narrower dtype, or have no backward pass
            return None
        gradients = {
            name: np.asarray(on_host(each), float) for name, each in found.gradients.items()
        }
        outputs = [np.asarray(on_host(each), float) for each in found.outputs]
        return Result(
            outputs=outputs if case.several else outputs[0],
            gradients=None if shares_rule else gradients,
        )


def _nudged(case: OperationCase, share: float) -> OperationCase:
    """Towards numbers between 0 and 1, which nearly every function accepts."""
    rng = np.random.default_rng(0)
    moved = {
        name: np.asarray(x + share * (rng.uniform(0.2, 0.8, x.shape) - x), x.dtype)
        for name, x in case.reals.items()
    }
    return replace(case, inputs=case.inputs | moved)


def _same_constants(a: Tape, b: Tape) -> bool:
    def constants(tape: Tape) -> list[Any]:
        steps = [step for step in tape.steps() if step.op in ("constant", "scale", "power")]
        return [step.value if step.op == "constant" else step.param for step in steps]

    first, second = constants(a), constants(b)
    return len(first) == len(second) and all(
        map(partial(np.array_equal, equal_nan=True), first, second)
    )
