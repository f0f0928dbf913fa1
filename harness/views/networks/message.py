"""What a message says of a network's fault."""

import math
from collections.abc import Iterator

from backcheck.impl.words import count, listed
from backcheck.oracles.network.envelope import Part
from backcheck.properties.networks.diagnosis.fault import NetworkFault, Slip
from backcheck.properties.networks.diagnosis.mistakes import DESCRIBED
from backcheck.views.message import Message, spelt_out
from backcheck.views.networks.symbols import legend
from backcheck.views.text import exact, table

FORMULAS = {
    "forward": "q[k+1,i] = Σ_j w[k+1,i,j] · r[k,j] + b[k+1,i], r[k,j] = f(q[k,j])",
    "loss": "l = L(r[T,·], y)",
    "output_delta": "δ[T,i] = ∂l/∂r[T,i] · f′(q[T,i])",
    "hidden_delta": "δ[k,j] = f′(q[k,j]) · Σ_i δ[k+1,i] · w[k+1,i,j]",
    "weight_gradient": "∂l/∂w[k,i,j] = δ[k,i] · r[k−1,j]",
    "bias_gradient": "∂l/∂b[k,i] = δ[k,i]",
    "input_gradient": "∂l/∂x[j] = Σ_i δ[1,i] · w[1,i,j]",
    "batch": "gradient = Σ_s gradient[s], divided as the reduction says",
    "penalty": "∂l/∂w += l2 · w, and ∂l/∂b is left alone",
    "delta": "δ[k,j] = f′(q[k,j]) · ∂l/∂r[k,j]",
    "softmax": "δ[k,j] = Σ_m ∂l/∂r[k,m] · ∂r[k,m]/∂q[k,j]",
}
WITHOUT_LOSS = (
    "Without the loss, a convention and a bug cannot be told apart: if you meant what is"
    " declared, changing it would let a real bug pass. Return the loss too."
)
_OPENINGS = {
    "loss": "The loss value is wrong.",
    "output_delta": "The output delta is wrong.",
    "hidden_delta": "The hidden delta is wrong.",
    "weight_gradient": "The weight gradient does not follow from the delta.",
    "bias_gradient": "The bias gradient is not the delta.",
    "input_gradient": "The gradient of the input is wrong.",
    "batch": "Each sample alone is right, but not the batch.",
    "penalty": "The gradients are right only when l2 is 0.",
}
_FIELDS = {
    "forward": "outputs",
    "loss": "loss",
    "bias_gradient": "biases",
    "input_gradient": "input_gradient",
}


class NetworkMessage(Message):
    openings = _OPENINGS
    fault: NetworkFault

    def opening(self) -> Iterator[str]:
        if slip := self.fault.slip:
            yield "Your code follows other conventions than its adapter and declaration say."
            yield from table([[f"{n}.", change] for n, change in enumerate(slip.changes, 1)])
            yield _trial_run(slip)
            if slip.needs_loss:
                yield WITHOUT_LOSS
            yield ""
        yield from super().opening()

    def shown_part(self) -> Part:
        wrong: list[Part] = self.trial.wrong
        of_field = [p for p in wrong if p.field == _FIELDS.get(self.fault.equation, "weights")]
        parts = of_field or wrong
        return next((part for part in parts if part.layer in (self.fault.layer, None)), parts[0])

    def what_is_wrong(self) -> str:
        return (
            "As things stand, the numbers differ." if self.fault.slip else super().what_is_wrong()
        )

    def mistake(self) -> Iterator[str]:
        if not self.fault.names:
            if self.fault.equation in FORMULAS and not self.fault.slip:
                yield from _formulas(expected=FORMULAS[self.fault.equation])
            return
        name = self.fault.names[0]
        mistake = DESCRIBED[name.id]
        words = ", ".join(filter(None, [mistake.words, name.detail]))
        yield f"Your results equal backpropagation {words} ({mistake.id})."
        if mistake.yours:
            yield from _formulas(expected=FORMULAS[mistake.equation], yours=mistake.yours)

    def footnotes(self) -> Iterator[str]:
        if self.shown_part().layer and self.case.learning_rate:
            yield "  (gradients as the step implies them: (old − new) / rate)"
        yield from super().footnotes()

    def case_rows(self) -> list[list[str]]:
        case, dtype = self.case, self.case.dtype
        rows = [["data", f"x = {spelt_out(case.x, dtype)}, y = {spelt_out(case.y, dtype)}"]]
        for k, layer in enumerate(case.layers, 1):
            text = f"w = {spelt_out(layer.weights, dtype)}, b = {spelt_out(layer.biases, dtype)}"
            if layer.param is not None:
                text += f", {layer.activation}({exact(layer.param)})"
            rows.append([f"layer {k}", text])
        settings = {"loss_param": case.loss_param, "l2": case.l2, "rate": case.learning_rate}
        if given := [f"{key} = {exact(value)}" for key, value in settings.items() if value]:
            rows.append(["with", ", ".join(given)])
        return rows

    def advice(self) -> Iterator[str]:
        if self.fault.slip:
            return
        yield from super().advice()
        onset, convention = self.fault.onset, self.fault.convention
        if onset and not onset.large and self.trial.envelope.L.function.normalises:
            digits = min(15, round(-math.log10(self.trial.envelope.precision.u)))
            yield f"If you guard the outputs' norm on purpose, declare compute={digits}."
        if convention and convention.loss is None and not convention.change.startswith("returns"):
            yield WITHOUT_LOSS

    def closing(self) -> Iterator[str]:
        return iter([]) if self.fault.slip else super().closing()

    def own_advice(self) -> Iterator[str]:
        fault, trial = self.fault, self.trial
        gradients_right = bool(trial.answer) and not any(part.layer for part in trial.wrong)
        loss_right = Part("loss") in trial.answer and Part("loss") not in trial.wrong
        if convention := fault.convention:
            fits, other = "loss value fits", "gradients do"
            if convention.gradients:
                fits, other = "gradients fit", "loss value does"
            yield (
                f"Your {fits} {convention.change}, but your {other} not."
                " They contradict each other, so this is a bug and no convention."
            )
        elif fault.equation == "loss" and gradients_right:
            yield "Your gradients are right, so your loss value contradicts them: this is a bug."
        elif fault.mistake in ("constant_factor", "l2_factor") and loss_right:
            yield "Your loss value is right, so your gradients contradict it: this is a bug."
        if fault.mistake == "weight_gradient_transposed":
            yield (
                "If your layout is (inputs, units), transpose in the adapter:"
                " weights=[dW.T for dW in ...]."
            )

    def what_was_right(self) -> Iterator[str]:
        fault, trial, T = self.fault, self.trial, len(self.case.layers)
        right = [part for part in trial.answer if part not in trial.wrong]
        things = [f"the {part.field}" for part in right if part.field in ("outputs", "loss")]
        whole = [str(k) for k in range(1, T + 1) if all(part.layer != k for part in trial.wrong)]
        if len(whole) == T:
            things.append("every layer's gradients")
        elif len(whole) >= 6:
            things.append(count(len(whole), "other layer"))
        elif whole:
            things.append(f"layer {listed(whole)}")
        things += [part.entry() for part in right if part.layer and part.layer == fault.layer]
        if things:
            yield f"Right on this case: {listed(things)}."
        if fault.equation.endswith("_delta") and not fault.names:
            if Part("biases", 1) not in trial.answer:
                yield "Without biases, a wrong delta and a wrong weight gradient can look alike."
            if len(self.case.x) > 1:
                yield "In a batch, the equation can only be told from which arrays are wrong."


def _formulas(**rows: str) -> list[str]:
    where = legend(" ".join(rows.values()))
    return table([*rows.items(), *([("where", where)] if where else [])])


def _trial_run(slip: Slip) -> str:
    changed = "With these changes" if len(slip.changes) > 1 else "With that change"
    if slip.gross:
        return f"{changed} something else is still wrong, which the next run will show."
    if slip.failed:
        return (
            f"{changed} the results are right, but for their last digits or on very large or small"
            " values, which the next run will show."
        )
    return f"{changed}, {count(slip.passed, 'case')} of a trial run passed, and none failed."
