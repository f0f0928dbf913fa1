"""What must hold of the plain loops on any case. Each law raises `Violation` if it does not."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from backcheck.impl import general, squared_error
from backcheck.impl.dtypes import Array
from backcheck.impl.network import bridge
from backcheck.impl.network.case import Layer
from backcheck.oracles.finite_differences import Estimate
from backcheck.oracles.network.envelope import NetworkEnvelope, Part
from backcheck.oracles.rounding.envelope import Answer, Band, Envelope
from backcheck.properties.engine.compare import inside, wrong_parts
from backcheck.properties.networks.answers import read


class Violation(AssertionError):
    def __init__(self, law: str, what: str, case: Any, part: Any = None) -> None:
        super().__init__(f"{law}: {what}")
        self.case, self.part = case, part


@np.errstate(all="ignore")
def agree(
    law: str, envelope: Envelope, loops: Answer, other: Answer, error: Answer | None = None
) -> float:
    """Two answers agree to rounding, and to the other's own `error`. Gives their worst gap.

    The gap is relative to the largest entry of its array, or to 1 if that is smaller.
    """
    worst = 0.0
    for part, got in other.items():
        gap = float(abs(got - loops[part]).max())
        if not _agrees(got, loops[part], envelope, part, error[part] if error else 0):
            raise Violation(law, f"the {part.label} differ by {gap:.3g}", envelope.case, part)
        worst = max(worst, gap / max(1, float(abs(loops[part]).max())))
    return worst


def _agrees(got: Array, loops: Array, envelope: Envelope, part: Any, error: Any) -> bool:
    for block in envelope.blocks(part):
        own = np.broadcast_to(error, got.shape)[block]
        if envelope.on_kink:  # the two may lie at opposite ends of the band
            own = own + envelope.band(part, block).tolerance
        bands = (find(part, block) for find in (envelope.screen, envelope.band))
        if not any(inside(got[block], Band(loops[block], b.tolerance + own)) for b in bands):
            return False
    return True


def matrix_form_agrees(envelope: NetworkEnvelope, loops: Answer) -> None:
    for part in wrong_parts(envelope, loops):
        raise Violation("the matrix form", f"the {part.label} differ", envelope.case, part)


def deltas_are_slopes(envelope: NetworkEnvelope, estimate: Estimate) -> None:
    """δ = ∂l/∂q, against finite differences in q itself."""
    case, samples = envelope.case, bridge.trace(envelope.case).samples
    for k, (slope, error) in enumerate(zip(estimate.deltas, estimate.delta_errors), 1):
        delta = (
            np.array([bridge.gather(s.delta, (k,), case.sizes[k]) for s in samples]) / case.divisor
        )
        if not inside(delta, Band(slope, error + envelope.tolerance("delta", k))):
            raise Violation("δ = ∂l/∂q", f"the deltas of layer {k} differ", case, Part("biases", k))


def batch_is_sum(envelope: NetworkEnvelope, loops: Answer) -> None:
    case = envelope.case
    singles = [
        read(single, bridge.reference(single))
        for single in (
            replace(case, x=x[None], y=y[None], reduction="sum", l2=0)
            for x, y in zip(case.x, case.y)
        )
    ]
    total = {
        part: sum(single[part] for single in singles) / case.divisor
        for part in loops
        if part.layer or part.field == "loss"
    }
    for k, layer in enumerate(case.layers, 1):
        total[Part("weights", k)] += case.l2 * layer.weights
        total[Part("loss")] += case.l2 / 2 * (layer.weights**2).sum()
    agree("a batch is the sum of its samples", envelope, loops, total)  # type: ignore[arg-type]


def permuting_units_permutes_gradients(envelope: NetworkEnvelope, loops: Answer) -> None:
    case, T = envelope.case, len(envelope.case.layers)
    rng = np.random.default_rng(case.sizes)
    order = [rng.permutation(n) if 0 < k < T else np.arange(n) for k, n in enumerate(case.sizes)]
    layers = [
        replace(
            layer, weights=layer.weights[order[k]][:, order[k - 1]], biases=layer.biases[order[k]]
        )
        for k, layer in enumerate(case.layers, 1)
    ]
    moved = read(case, bridge.reference(replace(case, layers=layers)))
    back = [each.argsort() for each in order]
    for k in range(1, T + 1):
        moved[Part("weights", k)] = moved[Part("weights", k)][back[k]][:, back[k - 1]]
        moved[Part("biases", k)] = moved[Part("biases", k)][back[k]]
    agree("permuting hidden units", envelope, loops, moved)


def downhill_lowers_loss(envelope: NetworkEnvelope, loops: Answer) -> None:
    """A step so small that it crosses no kink lowers the loss by about rate · ‖gradient‖²."""
    if envelope.on_kink:
        return
    case, loss = envelope.case, float(loops[Part("loss")])
    size = sum(float((gradient**2).sum()) for part, gradient in loops.items() if part.layer) ** 0.5
    rate = 1e-7 / max(size, 1)
    if rate * size**2 < 8 * float(envelope.screen(Part("loss"), ...).tolerance):
        return  # a fall this small is lost in the loss's own rounding
    stepped = bridge.reference(replace(case, learning_rate=rate))
    layers = [
        Layer(w, b, each.activation, each.param)
        for w, b, each in zip(stepped.weights, stepped.biases, case.layers)
    ]
    fall = loss - bridge.reference(replace(case, layers=layers)).loss
    if not 0.5 < fall / (rate * size**2) < 1.5:
        raise Violation(
            "a step downhill", f"the loss fell by {fall:.3g}, not {rate * size**2:.3g}", case
        )


def forms_agree(envelope: NetworkEnvelope) -> None:
    """For one sample, one activation and half the squared error: W^(l) = w_l, δ^(l+1) = δ_l."""
    case, net = envelope.case, bridge.network(envelope.case)
    [x], [y], T = bridge.rows(case.x), bridge.rows(case.y), len(case.layers)
    one = general.backpropagate(net, x, y)
    two = squared_error.backpropagate(dict(enumerate(case.sizes, 1)), net.w, net.b, net.f[T], x, y)
    W, b = squared_error.descend(net.w, net.b, two, 0.5)

    def shifted(values: general.Indexed) -> general.Indexed:
        return {(l - 1, i): value for (l, i), value in values.items()}

    pairs = {
        "z": (one.q, shifted(two.z)),
        "a": (one.r, shifted(two.a)),
        "J": ({(): one.l}, {(): two.J}),
        "δ": (one.delta, shifted(two.delta)),
        "∂J/∂W": (one.dl_dw, two.dJ_dW),
        "∂J/∂b": (one.dl_db, two.dJ_db),
        "W after a step": (general.descend(net.w, one.dl_dw, 0.5), W),
        "b after a step": (general.descend(net.b, one.dl_db, 0.5), b),
    }
    for name, (first, second) in pairs.items():
        # The forms do the same operations in the same order, but for where they halve J.
        got, expected = (np.array([each[i] for i in first]) for each in (second, first))
        if len(first) != len(second) or not inside(
            got, Band(expected, 1e-15 * abs(expected) + 1e-300)
        ):
            raise Violation("the two forms", f"{name} differs", case)


LAWS: dict[str, Callable[[NetworkEnvelope, Answer], None]] = {
    "the matrix form agrees": matrix_form_agrees,
    "a batch is the sum of its samples": batch_is_sum,
    "permuting hidden units permutes the gradients": permuting_units_permutes_gradients,
    "a small step downhill lowers the loss": downhill_lowers_loss,
}
