"""What a message says of an operation's fault."""

from collections.abc import Iterator

from backcheck.impl.operations.case import UPSTREAM
from backcheck.impl.words import count, listed, number, plain, written
from backcheck.oracles.operations.parts import (
    AGAIN,
    GRADIENT,
    KEPT,
    OUTPUT,
    SECOND,
    TANGENT,
    TIED,
    Part,
    upstream_names,
)
from backcheck.properties.engine.faults import LOWER_PRECISION, Convention
from backcheck.properties.operations.cases.recipe import setting_text
from backcheck.properties.operations.diagnosis.fault import Cause, OperationFault
from backcheck.report import Finding
from backcheck.views.message import Message, spelt_out
from backcheck.views.text import table

_OPENINGS = {
    "gradient": "The backward pass is wrong.",
    "mutation": "It overwrites a tensor that its caller may still need.",
    "layout": "It is right on contiguous tensors only.",
    "accumulation": "It is right on buffers of zeros, but does not add to what they hold.",
    "tangent": "The forward-mode derivative is wrong.",
    "second_order": "The gradient of the backward pass itself is wrong.",
}
_FIELDS = {
    "mutation": [KEPT],
    "forward": [OUTPUT],
    "gradient": [GRADIENT, TIED],
    "state": [AGAIN],
    "tangent": [TANGENT],
    "second_order": [SECOND],
}
_MISTAKES = {
    "upstream_ignored": "with {} in place of the upstream gradient",
    "setting_ignored": "with {} in the backward pass",
    "gelu_variant": (
        "with the slope of the other GELU, the tanh form for the erf form or the reverse"
    ),
    "assigned_not_added": (
        "but where several entries feed one, only the {} counts, as from = for +="
    ),
    "sign_reversed": "with the opposite sign",
    "constant_factor": "times {}",
    LOWER_PRECISION: "but rounded as in {}",
}


class OperationMessage(Message):
    fault: OperationFault
    openings = _OPENINGS

    def finding(self) -> Finding:
        found, cause = super().finding(), self.fault.cause
        found.inputs = self.fault.inputs
        found.cause = cause and {"where": cause.where, "factor": float(cause.factor)}
        return found

    def shown_part(self) -> Part:
        wrong: list[Part] = self.trial.non_finite or self.trial.wrong
        return next(
            (part for part in wrong if part.field in _FIELDS.get(self.fault.kind, ())), wrong[0]
        )

    def what_is_wrong(self) -> str:
        if self.trial.wrong and self.shown_part().field == AGAIN:
            return (
                "A second backward pass through the same graph, after another forward call,"
                " silently gives another gradient. Look for a saved tensor that is overwritten,"
                " or that is kept outside ctx."
            )
        if self.trial.wrong and self.shown_part().field == TIED:
            return "At a tie, the shares of the gradient do not add up to the whole."
        return super().what_is_wrong()

    def mistake(self) -> Iterator[str]:
        fault, cause = self.fault, self.fault.cause
        if fault.reading:
            yield (
                f"Your {'outputs' if fault.kind == 'forward' else 'gradients'} equal those with"
                f" {plain(fault.reading)}."
            )
        if not fault.names:
            return
        name = fault.names[0]
        if cause and name.id.startswith("path_"):
            step = "this step" if len(cause.origins) == 1 else "one of these steps"
            if name.id == "path_missing":
                yield f"Your results treat {step} as a constant (path_missing):"
            else:
                factor = ", ".join(filter(None, [number(cause.factor, 4), cause.meaning]))
                yield (
                    f"Your results multiply the gradient through {step} by {factor} (path_scaled):"
                )
        else:
            words = "but with long sums kept in {}" if fault.narrow_sums else _MISTAKES[name.id]
            yield (
                f"Your results equal the true ones {words.format(plain(name.detail))}"
                f" ({name.id}){':' if cause else '.'}"
            )
        yield from _lines(cause) if cause else ()

    def case_rows(self) -> list[list[str]]:
        case = self.case
        arrays = case.inputs | dict(zip(upstream_names(len(case.upstreams)), case.upstreams))
        rows = [[name, spelt_out(array, case.dtype_of(name))] for name, array in arrays.items()]
        rows += [
            [f"buffer of {k}", spelt_out(a, case.dtype_of(k))]
            for k, a in (case.added_to or {}).items()
            if a.any()
        ]
        if case.settings:
            rows.append(
                ["with", plain(", ".join(setting_text(*each) for each in case.settings.items()))]
            )
        return rows

    def footnotes(self) -> Iterator[str]:
        if self.case.added_to and self.shown_part().is_gradient:
            yield "  (gradients as what was added: the buffer afterwards, less the buffer before)"
        yield from super().footnotes()

    def advice(self) -> Iterator[str]:
        fault = self.fault
        if fault.convention:
            yield _of_convention(fault.convention, fault.kind == "forward")
        elif not fault.narrow_sums:
            yield from super().advice()

    def own_advice(self) -> Iterator[str]:
        fault = self.fault
        yield from fault.advice
        if fault.overwritten:
            names = list(
                dict.fromkeys(k if k in self.case.inputs else UPSTREAM for k in fault.overwritten)
            )
            yield (
                "A residual branch, or a second use of that tensor, would get wrong numbers."
                " If that"
                f" is meant, declare overwrites={written(names)}."
            )
        elif fault.equation == "layout":
            yield (
                "Call .contiguous() on it, or follow its strides. If the code is only meant for"
                " contiguous tensors, declare contiguous=True: this fault would then pass."
            )
        elif fault.equation == "accumulation":
            yield (
                "Look for = where += is meant. If it is meant to overwrite them,"
                " leave out adds=True."
            )
        elif fault.mistake == "setting_ignored" and not any(
            part.field == OUTPUT for part in self.trial.answer
        ):
            yield (
                "Without the outputs, another setting in both passes cannot be told from this bug."
            )

    def what_was_right(self) -> Iterator[str]:
        fault, trial = self.fault, self.trial
        if fault.kind not in ("gradient", "non_finite") or fault.equation == "accumulation":
            return
        outputs = [part for part in trial.answer if part.field == OUTPUT]
        things = (
            [f"the output{'s' if len(outputs) > 1 else ''}"]
            if outputs and not set(outputs) & set(trial.wrong)
            else []
        )
        names = [p.name for p in trial.answer if p.is_gradient and p.name not in fault.inputs]
        if names:
            whose = listed(names) if len(names) < 7 else count(len(names), "other input")
            things.append(f"the gradient{'s' if len(names) > 1 else ''} of {whose}")
        if things:
            verb = "is" if len(outputs) + len(names) == 1 else "are"
            yield f"T{' and '.join(things)[1:]} {verb} right."


def _lines(cause: Cause) -> list[str]:
    rows: dict[str, list[str]] = {}
    for origin in cause.origins:
        rows.setdefault(origin.where, [origin.where, origin.source])
    for where, row in rows.items():
        if modules := list(
            dict.fromkeys(o.module for o in cause.origins if o.where == where and o.module)
        ):
            row[1] += f"  # in {', '.join(modules[:4])}"
    shown = table([[plain(cell[:200]) for cell in row] for row in rows.values()])
    if cause.others:
        shown.append(f"Less likely, but with the same effect: {plain(listed(cause.others)[:300])}.")
    return shown


def _of_convention(convention: Convention, in_outputs: bool) -> str:
    if convention.contradicts:
        fits, other = ("outputs", "gradients") if in_outputs else ("gradients", "outputs")
        return (
            f"Only your {fits} do, and not your {other}. They contradict each other,"
            " so this is a bug and no convention."
        )
    change = (
        f"declare {convention.change}" if convention.change else "give a plain version that has it"
    )
    if convention.loss is None:
        return (
            f"If that is your convention, {change}. Without the outputs,"
            " it cannot be told from a bug, which would then pass too."
        )
    return f"So do your gradients. If that is your convention, {change}."
