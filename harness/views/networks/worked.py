"""A case worked through, equation by equation, from the plain loops' own trace."""

from collections.abc import Iterable, Iterator, Mapping
from typing import NamedTuple

import numpy as np

from backcheck.impl.dtypes import Array
from backcheck.impl.general import Indexed, Sample, descend, sent_back
from backcheck.impl.network import bridge
from backcheck.impl.network.case import Case
from backcheck.impl.words import number
from backcheck.oracles.network.envelope import NetworkEnvelope, Part
from backcheck.oracles.rounding.envelope import Answer
from backcheck.properties.engine.compare import excess
from backcheck.views.networks.symbols import legend
from backcheck.views.text import exact, table

MAX_WORKED = 300  # parameters times samples. A larger case is summarised.


class Notation(NamedTuple):
    names: dict[str, str]
    shift: int  # what the layer of a unit's own numbers is counted from, less 1
    pattern: str
    steps: dict[str, str]

    def __call__(self, name: str, k: int, *index: int) -> str:
        layer = k if name in ("w", "b") else k + self.shift
        return self.pattern.format(self.names.get(name, name), layer, ",".join(map(str, index)))

    @property
    def loss(self) -> str:
        return self.names.get("l", "l")


NOTATIONS = {
    "general": Notation({}, 0, "{}[{},{}]", {}),
    "squared": Notation(
        {"q": "z", "r": "a", "w": "W", "l": "J"},
        1,
        "{}^({})_{}",
        {
            "forward": "1",
            "output_delta": "2",
            "hidden_delta": "3",
            "weight_gradient": "4",
            "bias_gradient": "4",
        },
    ),
}


class Line(NamedTuple):
    equation: str
    text: str
    part: Part | None = None  # where a result holds this number, if it does
    place: tuple[int, ...] = ()


@np.errstate(all="ignore")
def worked(
    envelope: NetworkEnvelope,
    yours: Answer | None = None,
    oracles: Mapping[str, Answer] | None = None,
    notation: str = "general",
    full: bool = False,
) -> list[str]:
    """With a candidate's numbers and the oracles' set alongside."""
    case, symbol = envelope.case, NOTATIONS[notation]
    mine = {
        part: np.asarray(envelope.as_judged(part, ..., got)) for part, got in (yours or {}).items()
    }
    ratios = {part: excess(got, envelope.whole(part)) for part, got in mine.items()}
    lines, heading = [f"{case.summary}, {case.dtype}"], None
    if case.work > MAX_WORKED and not full:
        return [*lines, f"Here {legend('r δ')}.", "", *_summary(envelope, ratios, oracles or {})]
    lines.append(f"Here {legend('r δ', **symbol.names)}.")
    for equation, text, part, place in _Working(case, symbol).lines():
        if equation != heading:
            heading, step = equation, symbol.steps.get(equation.split(",")[0])
            lines += ["", f"{heading} (step {step})" if step else heading]
        lines.append(f"  {text}")
        if part in mine:
            mark = "" if ratios[part][place] <= 1 else "   WRONG"
            lines.append(f"      {'yours':<20}{number(mine[part][place])}{mark}")
        lines += [
            f"      {name:<20}{number(answer[part][place])}"
            for name, answer in (oracles or {}).items()
            if part
        ]
    return lines


def _n(value: float | str) -> str:
    text = value if isinstance(value, str) else number(value)
    return f"({text})" if text.startswith("-") else text


def _products(pairs: Iterable[tuple[float | str, float | str]]) -> str:
    return " + ".join(f"{_n(a)} · {_n(b)}" for a, b in pairs)


class _Working:
    def __init__(self, case: Case, symbol: Notation) -> None:
        self.case, self.symbol, self.T = case, symbol, len(case.layers)
        self.net, self.found = bridge.network(case), bridge.trace(case)
        # With one sample and nothing to divide or add, a sample's numbers are the result's.
        self.alone = len(case.x) == 1 and case.divisor == 1 and not case.l2

    def lines(self) -> Iterator[Line]:
        for s, sample in enumerate(self.found.samples):
            which = f", sample {s + 1}" if len(self.case.x) > 1 else ""
            for line in (*self.forward(sample, s), *self.deltas(sample), *self.gradients(sample)):
                keeps = self.alone or line.part == Part("outputs")
                yield line._replace(
                    equation=line.equation + which, part=line.part if keeps else None
                )
        if not self.alone:
            yield from self.totals()
        if self.case.learning_rate is not None:
            yield from self.step(self.case.learning_rate)

    def given(self, value: float) -> str:
        """One of the case's own numbers, in full, so that the case can be typed in again."""
        return exact(value, self.case.dtype)

    def f(self, k: int, j: int, sample: Sample, prime: str = "") -> str:
        layer = self.case.layers[k - 1]
        param = "" if layer.param is None else f"; {exact(layer.param)}"
        if self.net.f[k].coupled:
            q = ", ".join(number(sample.q[k, m]) for m in self.net.units(k))
            return f"{layer.activation}({q})[{j}]"
        return f"{layer.activation}{prime}({number(sample.q[k, j])}{param})"

    def forward(self, sample: Sample, s: int) -> Iterator[Line]:
        symbol, units, w, b, T = self.symbol, self.net.units, self.net.w, self.net.b, self.T
        for j in units(0):
            yield Line("forward", f"{symbol('r', 0, j)} = {self.given(sample.r[0, j])}")
        for k in range(1, T + 1):
            for i in units(k):
                terms = _products(
                    (self.given(w[k, i, j]), sample.r[k - 1, j]) for j in units(k - 1)
                )
                terms += f" + {_n(self.given(b[k, i]))}"
                yield Line("forward", f"{symbol('q', k, i)} = {terms} = {number(sample.q[k, i])}")
            for i in units(k):
                text = f"{symbol('r', k, i)} = {self.f(k, i, sample)} = {number(sample.r[k, i])}"
                yield Line("forward", text, Part("outputs") if k == T else None, (s, i - 1))
        a = ", ".join(number(sample.r[T, i]) for i in units(T))
        y = ", ".join(map(self.given, self.case.y[s]))
        yield Line(
            "loss",
            f"{symbol.loss} = {self.case.loss}([{a}], [{y}]) = {number(sample.l)}",
            Part("loss"),
        )

    def deltas(self, sample: Sample) -> Iterator[Line]:
        symbol, units, w = self.symbol, self.net.units, self.net.w
        for k in range(self.T, 0, -1):
            equation = "output_delta" if k == self.T else "hidden_delta"
            dl_dr = sample.dl_dr if k == self.T else sent_back(self.net, k, sample.delta)
            for j in units(k):
                text = number(dl_dr[j])
                if k < self.T:
                    paths = ((sample.delta[k + 1, i], w[k + 1, i, j]) for i in units(k + 1))
                    text = f"{_products(paths)} = {text}"
                yield Line(equation, f"∂{symbol.loss}/∂{symbol('r', k, j)} = {text}")
            for j in units(k):
                text = f"{self.chain(k, j, sample, dl_dr)} = {number(sample.delta[k, j])}"
                yield Line(equation, f"{symbol('δ', k, j)} = {text}")

    def chain(self, k: int, j: int, sample: Sample, dl_dr: Indexed) -> str:
        f, units = self.net.f[k], self.net.units(k)
        if not np.isfinite([dl_dr[m] for m in units]).all():
            return "∂L/∂q, taken whole since the output is saturated"
        if f.coupled:
            jacobian = f.jacobian({m: sample.q[k, m] for m in units})
            return _products((dl_dr[m], jacobian[m, j]) for m in units)
        slope = _products([(f.prime(sample.q[k, j]), dl_dr[j])])
        return f"{self.f(k, j, sample, '′')} · {_n(dl_dr[j])} = {slope}"

    def gradients(self, sample: Sample) -> Iterator[Line]:
        symbol, d = self.symbol, f"∂{self.symbol.loss}/∂"
        for (k, i, j), value in sample.dl_dw.items():
            product = _products([(sample.delta[k, i], sample.r[k - 1, j])])
            text = f"{d}{symbol('w', k, i, j)} = {product} = {number(value)}"
            yield Line("weight_gradient", text, Part("weights", k), (i - 1, j - 1))
        for (k, i), value in sample.dl_db.items():
            text = f"{d}{symbol('b', k, i)} = {symbol('δ', k, i)} = {number(value)}"
            yield Line("bias_gradient", text, Part("biases", k), (i - 1,))
        for j in self.net.units(0):
            paths = _products((sample.delta[1, i], self.net.w[1, i, j]) for i in self.net.units(1))
            text = f"{d}{symbol('r', 0, j)} = {paths} = {number(sample.dl_dx[j])}"
            yield Line("input_gradient", text, Part("input_gradient"), (0, j - 1))

    def totals(self) -> Iterator[Line]:
        symbol, found, l2, d = self.symbol, self.found, self.case.l2, f"∂{self.symbol.loss}/∂"
        equation = "batch and penalty" if l2 else "batch"

        def total(values: Iterable[float], penalty: str, value: float) -> str:
            summed = " + ".join(map(_n, values))
            reduced = summed if self.case.divisor == 1 else f"({summed}) / {self.case.divisor}"
            if l2 and penalty:
                reduced += f" + {l2:g} · {penalty}"
            return f"{reduced} = {number(value)}"

        squares = f"{number(sum(w * w for w in self.net.w.values()))} / 2"
        yield Line(
            equation,
            f"{symbol.loss} = {total((s.l for s in found.samples), squares, found.l)}",
            Part("loss"),
        )
        for (k, i, j), value in found.dl_dw.items():
            text = total((s.dl_dw[k, i, j] for s in found.samples), _n(self.net.w[k, i, j]), value)
            yield Line(
                equation, f"{d}{symbol('w', k, i, j)} = {text}", Part("weights", k), (i - 1, j - 1)
            )
        for (k, i), value in found.dl_db.items():
            text = total((s.dl_db[k, i] for s in found.samples), "", value)
            yield Line(equation, f"{d}{symbol('b', k, i)} = {text}", Part("biases", k), (i - 1,))
        for (s, j), value in found.dl_dx.items():
            yield Line(
                equation, f"{d}x[{s},{j}] = {number(value)}", Part("input_gradient"), (s - 1, j - 1)
            )

    def step(self, rate: float) -> Iterator[Line]:
        for name, old, gradient in (
            ("w", self.net.w, self.found.dl_dw),
            ("b", self.net.b, self.found.dl_db),
        ):
            for index, new in descend(old, gradient, rate).items():
                text = (
                    f"{number(old[index])} − {_products([(rate, gradient[index])])} = {number(new)}"
                )
                yield Line("descent step", f"{self.symbol(name, *index)} := {text}")


def _summary(
    envelope: NetworkEnvelope, ratios: Mapping[Part, Array], oracles: Mapping[str, Answer]
) -> Iterator[str]:
    def spread(name: str, array: Array) -> list[str]:
        figures = (array.min(), array.max(), np.sqrt(np.mean(array * array)))
        return [name, "x".join(map(str, array.shape)), *map(number, figures)]

    rows = [["", "shape", "least", "greatest", "root mean square"]]
    for k in envelope.f:
        rows += [spread(f"q[{k}]", envelope.q(k)), spread(f"r[{k}]", envelope.r(k))]
    rows += [spread(f"δ[{k}]", envelope.delta(k)) for k in reversed(envelope.f)]
    gaps = [["largest gap", *oracles]]
    for part in envelope.shapes:
        blocks = (envelope.screen(part, block).expected for block in envelope.blocks(part))
        name, expected = part.entry(), np.concatenate(list(map(np.atleast_1d, blocks)))
        rows.append(spread(name, expected))
        gaps.append([name, *(f"{abs(it[part] - expected).max():.1e}" for it in oracles.values())])
    yield "Summarised from the matrix form, since it is large. --full writes it all out."
    yield from ["", *table(rows)]
    if ratios:
        wrong = [
            [part.entry(), f"{np.sum(~(ratio <= 1)):,} of {ratio.size:,}"]
            for part, ratio in ratios.items()
        ]
        yield from ["", *table([["yours", "wrong entries"], *wrong])]
    if oracles:
        yield from ["", *table(gaps)]
