"""A fault in words: what broke, the numbers that show it, what it needs and what was right."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from backcheck.impl.case import Case
from backcheck.impl.dtypes import Array
from backcheck.oracles.envelope import Part
from backcheck.properties.answers import Broken
from backcheck.properties.compare import excess, relative_error
from backcheck.properties.faults import Fault, Onset
from backcheck.report import Finding
from backcheck.views.text import count, entry, exact, listed, number, plain, table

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
_OPENINGS = {
    "non_finite": "The answer holds a NaN, an infinity or a null, where the true one is finite.",
    "state": "The answer depends on earlier calls, or on chance.",
    "forward": "The forward pass is wrong.",
    "loss": "The loss value is wrong.",
    "output_delta": "The output delta is wrong.",
    "hidden_delta": "The hidden delta is wrong.",
    "weight_gradient": "The weight gradient does not follow from δ.",
    "bias_gradient": "The bias gradient is not δ.",
    "input_gradient": "The gradient of the input is wrong.",
    "batch": "Each sample alone is right, but not the batch.",
    "penalty": "The gradients are right only when l2 is 0.",
}
_SLIGHT = 1e-3
_ROWS, _LOG_LINES, _SPELT_OUT = 4, 10, 40


def finding(fault: Fault) -> Finding:
    trial, size = fault.trial, size_of(fault)
    closing = " ".join([*_needs(fault), *_what_was_right(fault), *fault.remarks])
    blocks = [
        list(_opening(fault, size)),
        _log(trial.broken),
        _numbers(fault) + ([] if size is None else [f"  The relative error is {size:.2g}."]),
        _case(trial.case),
        list(_advice(fault, size)),
        [closing] * bool(closing),
    ]
    message = "\n\n".join("\n".join(block) for block in blocks if block)
    return Finding(
        fault.equation, fault.layer, fault.mistake, message, trial.case, size=size, trial=trial
    )


def size_of(fault: Fault) -> float | None:
    trial = fault.trial
    if not trial.wrong or not all(np.isfinite(trial.answer[part]).all() for part in trial.wrong):
        return None
    part = _first_part(fault)
    got = trial.envelope.as_judged(part, ..., trial.answer[part])
    return relative_error(np.asarray(got, float), trial.envelope.whole(part))


def finding_at_exit(broken: Broken, last: Case) -> Finding:
    closing = "No one case is to blame: the one named above is only the last that it was asked."
    message = "\n\n".join(filter(None, [broken.what, "\n".join(_log(broken)), closing]))
    return Finding(broken.equation, None, None, message, last)


def _opening(fault: Fault, size: float | None) -> Iterator[str]:
    if fault.onset:
        yield _range(fault, fault.onset, size)
    if fault.trial.broken:
        yield plain(fault.trial.broken.what[:500])
    elif fault.onset:
        return
    elif fault.digits and size and size < 10.0 ** (2 - fault.digits):
        yield f"Your results are right to about {fault.digits} digits, and no further."
        return
    elif not fault.names or fault.equation == "state":
        yield _OPENINGS[fault.equation]
    if not fault.names:
        yield from table(
            [["expected", FORMULAS[fault.equation]]] if fault.equation in FORMULAS else []
        )
        return
    (mistake, _, detail, *_), *others = fault.names
    words = ", ".join(filter(None, [mistake.words, detail]))
    yield f"Your results equal backpropagation {words} ({mistake.id})."
    if mistake.yours:
        yield from table([["expected", FORMULAS[mistake.equation]], ["yours", mistake.yours]])
    if others:
        yield f"The same numbers would come from {listed([name.mistake.id for name in others])}."


def _range(fault: Fault, onset: Onset, size: float | None) -> str:
    effect = "fails" if fault.trial.broken else "is wrong" if size else "is not finite"
    if onset.large:
        where = f"once an input, a weight or a function's argument reaches about {onset.at:.3g}"
    else:
        where = f"once an input or a weight is below about {onset.at:.2g}"
    return f"The equations are right on ordinary values, but the answer {effect} {where} in size."


def _log(broken: Broken | None) -> list[str]:
    lines = broken.log.rstrip().splitlines()[-_LOG_LINES:] if broken else []
    return [f"  | {plain(line[-300:].expandtabs(4))}" for line in lines]


def _first_part(fault: Fault) -> Part:
    fields = {
        "forward": "outputs",
        "loss": "loss",
        "bias_gradient": "biases",
        "input_gradient": "input_gradient",
    }
    field = fields.get(fault.equation, "weights")
    return max(
        fault.trial.wrong,
        key=lambda part: (part.layer == fault.layer or not part.layer) + 2 * (part.field == field),
    )


@np.errstate(all="ignore")
def _numbers(fault: Fault) -> list[str]:
    trial, rows = fault.trial, []
    if not trial.wrong:
        return []
    part, envelope = _first_part(fault), trial.envelope
    for block in envelope.blocks(part):  # a large part is shown by its first wrong block
        got = np.asarray(envelope.as_judged(part, block, trial.answer[part]))
        band = envelope.band(part, block)
        ratios = np.nan_to_num(excess(got, band), nan=np.inf, posinf=np.inf)
        worst_first = np.argsort(-ratios, axis=None, kind="stable")
        for flat in sorted(worst_first[: min(_ROWS, int(np.sum(ratios > 1)))]):
            index = tuple(map(int, np.unravel_index(flat, ratios.shape)))
            place = (index[0] + block.start, *index[1:]) if isinstance(block, slice) else index
            yours, expected = _told_apart(got[index], band.expected[index])
            rows.append([entry(part, place), yours, expected, f"±{band.tolerance[index]:.0e}"])
        if rows:
            break
    step = (
        ["  (gradients as the step implies them: (old − new) / rate)"]
        if part.layer and trial.case.learning_rate
        else []
    )
    return table([["entry", "yours", "expected", "allowed"], *rows]) + step


def _told_apart(a: float, b: float) -> tuple[str, str]:
    digits = next((n for n in range(4, 17) if number(a, n) != number(b, n)), 17)
    return number(a, min(17, digits + 2)), number(b, min(17, digits + 2))


def _case(case: Case) -> list[str]:
    def show(array: Array) -> str:
        return f"[{', '.join(map(show, array))}]" if np.ndim(array) else exact(array, case.dtype)  # type: ignore[arg-type]

    if case.parameters + case.x.size + case.y.size > _SPELT_OUT:
        return []
    rows = [["data", f"x = {show(case.x)}, y = {show(case.y)}"]]
    for k, layer in enumerate(case.layers, 1):
        param = "" if layer.param is None else f", {layer.activation}({exact(layer.param)})"
        rows.append([f"layer {k}", f"w = {show(layer.weights)}, b = {show(layer.biases)}{param}"])
    settings: dict[str, Any] = {
        "loss_param": case.loss_param,
        "l2": case.l2,
        "rate": case.learning_rate,
    }
    if given := [f"{key} = {exact(value)}" for key, value in settings.items() if value]:
        rows.append(["with", ", ".join(given)])
    return table(rows)


def _advice(fault: Fault, size: float | None) -> Iterator[str]:
    if fault.onset:
        yield _range_advice(fault.onset, fault.largest)
    elif fault.digits:
        yield (
            "The likely causes are a short constant, an epsilon or a clip, a step in a narrower"
            " type, or numbers printed with too few digits. If that is meant, declare"
            f" compute={fault.digits}. Any real mistake of that size would then pass too."
        )
    else:
        yield from _convention_advice(fault, size)


def _range_advice(onset: Onset, largest: float | None) -> str:
    if not onset.large:
        return "Look for a threshold, an epsilon or an underflow. No `largest` accepts this."
    advice = "Look for an exponential that overflows, a missing shift, or a clip."
    if largest:
        advice += f" If the code is not meant for such values, declare largest={largest:g}."
    return advice


def _convention_advice(fault: Fault, size: float | None) -> Iterator[str]:
    convention, trial = fault.convention, fault.trial
    gradients_right = bool(trial.answer) and not any(part.layer for part in trial.wrong)
    loss_right = Part("loss") in trial.answer and Part("loss") not in trial.wrong
    if convention and not convention.contradicts:
        yield f"If that is your convention, change the declaration: {convention.change}."
    elif convention:
        fits, other = (
            ("gradients fit", "loss value does")
            if convention.gradients
            else ("loss value fits", "gradients do")
        )
        yield (
            f"Your {fits} {convention.change}, but your {other} not."
            " They contradict each other, so this is a bug and no convention."
        )
    elif fault.mistake == "lower_precision":
        [name] = fault.names
        key = f'dtype="{name.detail}", or ' * name.stored + f'compute="{name.detail}"'
        yield f"If that is meant, change the declaration: {key}."
    elif size is not None and size < _SLIGHT and not fault.family:  # verify has no other case
        yield "An error so small may come from a short constant or an epsilon: see `compute`."
    elif fault.equation == "loss" and gradients_right:
        yield "Your gradients are right, so your loss value contradicts them: this is a bug."
    elif fault.mistake == "constant_factor" and loss_right:
        yield "Your loss value is right, so your gradients contradict it: this is a bug."
    if fault.mistake == "weight_gradient_transposed":
        yield (
            "If your layout is (inputs, units), transpose in the adapter:"
            " weights=[dW.T for dW in ...]."
        )


def _needs(fault: Fault) -> list[str]:
    return [f"It needs {listed(fault.conditions)}."] if fault.conditions else []


def _what_was_right(fault: Fault) -> Iterator[str]:
    trial, T = fault.trial, len(fault.trial.case.layers)
    if not trial.answer or fault.equation in ("state", "range"):
        return
    right = [part for part in trial.answer if part not in trial.wrong]
    things = [f"the {part.field}" for part in right if part.field in ("outputs", "loss")]
    whole = [k for k in range(1, T + 1) if all(part.layer != k for part in trial.wrong)]
    if whole and len(whole) < T:
        things.append(
            f"layer {listed(list(map(str, whole)))}"
            if len(whole) < 6
            else count(len(whole), "other layer")
        )
    elif whole:
        things.append("every layer's gradients")
    things += [
        f"d{'W' if p.field == 'weights' else 'b'}[{p.layer}]"
        for p in right
        if p.layer and p.layer == fault.layer
    ]
    if things:
        yield f"Right on this case: {listed(things)}."
    if fault.equation.endswith("_delta") and not fault.names:
        if Part("biases", 1) not in trial.answer:
            yield "Without biases, a wrong δ and a wrong weight gradient can look alike."
        if len(trial.case.x) > 1:
            yield "In a batch, the equation can only be told from which arrays are wrong."
