"""Every activation and loss, each beside its derivative.

`m` is the arithmetic and `p` the function's parameter. The forms are those that stay accurate
in saturation. A loss gives one term for each output, and its derivative is with respect to `a`.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass

from backcheck.impl.maths import Maths, Number

Rule = Callable[..., Number]


@dataclass(frozen=True, eq=False)
class Function:
    name: str
    value: Rule
    prime: Rule

    default: float | None = None  # of the parameter, if there is one
    usual: tuple[float, float] = (0, 0)  # the parameter's range in common use
    least_param: float = -math.inf

    kinks: Rule | None = None  # gives expressions that are zero where the slope jumps
    joins: Rule | None = None  # the same, where only the curvature does
    # A coupled function mixes a layer's units. As an activation its Jacobian is
    # ∂r_m/∂q_j = prime_m · (1[m = j] − softmax(q)_j).
    coupled: bool = False
    least_units: int = 1
    algebraic: bool = False  # it has no exponential to overflow
    exact_near_zero: bool = False  # its output tells the side of 0, however near
    periodic: bool = False
    explodes: bool = False  # its value itself overflows
    formula: bool = False  # it is the user's own

    outputs: tuple[str, ...] | None = None  # the output activations that a loss suits; None is any
    targets: str = "any"
    logarithmic: bool = False  # the loss takes the logarithm of an output
    squash: str | None = None  # the activation inside a loss that takes logits
    normalises: bool = False  # the loss divides by the norm of the outputs


SELU_SCALE = 1.0507009873554805
SELU_ALPHA = 1.6732632423543772


def sigmoid(m: Maths, z: Number) -> Number:
    return 1 / (1 + m.exp(-z))


def softplus(m: Maths, z: Number) -> Number:
    return m.max(z, 0) + m.log1p(m.exp(-abs(z)))


def softmax(m: Maths, z: Number) -> Number:
    e = m.exp(z - m.largest(z))
    return e / m.sum(e)


def log_softmax(m: Maths, z: Number) -> Number:
    shifted = z - m.largest(z)
    return shifted - m.log(m.sum(m.exp(shifted)))


def _elu(m: Maths, z: Number, p: Number) -> Number:
    return m.if_positive(z, z, p * m.expm1(m.min(z, 0)))


def _elu_prime(m: Maths, z: Number, p: Number) -> Number:
    return m.if_positive(z, 1, p * m.exp(m.min(z, 0)))


def _mish_prime(m: Maths, z: Number, p: None) -> Number:
    s = softplus(m, z)
    return m.tanh(s) + z * sigmoid(m, z) / m.cosh(s) ** 2


def _normal_cdf(m: Maths, z: Number) -> Number:
    return m.erfc(-z / m.sqrt(m.number(2))) / 2


def _gelu_tanh_gate(m: Maths, z: Number) -> Number:
    """v such that (1 + tanh(√(2/π) · (z + 0.044715 z³))) / 2 = σ(v)."""
    return 2 * m.sqrt(2 / m.pi) * (z + 44715 * z * z * z / 1000000)


def _gelu_tanh_prime(m: Maths, z: Number, p: None) -> Number:
    v = _gelu_tanh_gate(m, z)
    v_prime = 2 * m.sqrt(2 / m.pi) * (1 + 3 * 44715 * z * z / 1000000)
    return sigmoid(m, v) * (1 + z * sigmoid(m, -v) * v_prime)


def _clip(m: Maths, z: Number, low: Number, high: Number) -> Number:
    return m.min(m.max(z, low), high)


def _between(m: Maths, z: Number, low: int, high: int) -> Number:
    return m.step(m.min(z - low, high - z))


def _one(m: Maths, z: Number, p: None) -> Number:
    return 0 * z + 1


def _at(*points: int) -> Rule:
    return lambda m, z, p: [z - point if point else z for point in points]


IDENTITY = Function("identity", lambda m, z, p: z, _one, algebraic=True)

_ACTIVATIONS = [
    IDENTITY,
    Function(
        "sigmoid",
        lambda m, z, p: sigmoid(m, z),
        lambda m, z, p: 1 / (2 + 2 * m.cosh(z)),  # σ(z) · (1 − σ(z))
    ),
    Function("tanh", lambda m, z, p: m.tanh(z), lambda m, z, p: 1 / m.cosh(z) ** 2),
    Function("sin", lambda m, z, p: m.sin(z), lambda m, z, p: m.cos(z), periodic=True),
    Function("exp", lambda m, z, p: m.exp(z), lambda m, z, p: m.exp(z), explodes=True),
    Function("softplus", lambda m, z, p: softplus(m, z), lambda m, z, p: sigmoid(m, z)),
    Function(
        "softsign",
        lambda m, z, p: z / (1 + abs(z)),
        lambda m, z, p: 1 / (1 + abs(z)) ** 2,
        joins=_at(0),
        algebraic=True,
    ),
    Function(
        "silu",
        lambda m, z, p: z * sigmoid(m, z),
        lambda m, z, p: sigmoid(m, z) * (1 + z * sigmoid(m, -z)),
    ),
    Function("mish", lambda m, z, p: z * m.tanh(softplus(m, z)), _mish_prime),
    Function(
        "gelu",
        lambda m, z, p: z * _normal_cdf(m, z),
        lambda m, z, p: _normal_cdf(m, z) + z * m.exp(-z * z / 2) / m.sqrt(2 * m.pi),
    ),
    Function("gelu_tanh", lambda m, z, p: z * sigmoid(m, _gelu_tanh_gate(m, z)), _gelu_tanh_prime),
    Function(
        "relu",
        lambda m, z, p: m.max(z, m.number(0)),
        lambda m, z, p: m.step(z),
        kinks=_at(0),
        algebraic=True,
        exact_near_zero=True,
    ),
    Function(
        "leaky_relu",
        lambda m, z, p: m.if_positive(z, z, p * z),
        lambda m, z, p: m.if_positive(z, 1, p),
        default=0.01,
        usual=(0.05, 0.6),
        kinks=_at(0),
        algebraic=True,
        exact_near_zero=True,
    ),
    Function("elu", _elu, _elu_prime, default=1.0, usual=(0.3, 2.5), kinks=_at(0)),
    Function(
        "selu",
        lambda m, z, p: m.number(SELU_SCALE) * _elu(m, z, m.number(SELU_ALPHA)),
        lambda m, z, p: m.number(SELU_SCALE) * _elu_prime(m, z, m.number(SELU_ALPHA)),
        kinks=_at(0),
    ),
    Function(
        "relu6",
        lambda m, z, p: _clip(m, z, 0, 6),
        lambda m, z, p: _between(m, z, 0, 6),
        kinks=_at(0, 6),
        algebraic=True,
        exact_near_zero=True,
    ),
    Function(
        "hard_tanh",
        lambda m, z, p: _clip(m, z, -1, 1),
        lambda m, z, p: _between(m, z, -1, 1),
        kinks=_at(-1, 1),
        algebraic=True,
    ),
    Function(
        "hard_sigmoid",
        lambda m, z, p: _clip(m, (z + 3) / 6, 0, 1),
        lambda m, z, p: _between(m, z, -3, 3) / 6,
        kinks=_at(-3, 3),
        algebraic=True,
    ),
    Function(
        "softmax",
        lambda m, z, p: softmax(m, z),
        lambda m, z, p: softmax(m, z),
        coupled=True,
        least_units=2,
    ),
    Function("log_softmax", lambda m, z, p: log_softmax(m, z), _one, coupled=True, least_units=2),
]


def _huber(m: Maths, a: Number, y: Number, p: Number) -> Number:
    d = abs(a - y)
    return m.if_positive(d - p, p * (d - p / 2), d * d / 2)


def _norm(m: Maths, a: Number) -> Number:
    return m.sqrt(m.sum(a * a))


def _cosine_prime(m: Maths, a: Number, y: Number, p: None) -> Number:
    size = _norm(m, a)
    a, y = a / size, y / _norm(m, y)
    return (m.sum(a * y) * a - y) / size


def _times_log(m: Maths, y: Number, a: Number) -> Number:
    """y · log a, which is 0 where y is, whatever a."""
    return y * m.log(m.if_positive(y, a, m.number(1)))


_LOSSES = [
    Function(
        "half_squared_error",
        lambda m, a, y, p: (a - y) ** 2 / 2,
        lambda m, a, y, p: a - y,
        algebraic=True,
    ),
    Function(
        "squared_error",
        lambda m, a, y, p: (a - y) ** 2,
        lambda m, a, y, p: 2 * (a - y),
        algebraic=True,
    ),
    Function(
        "absolute_error",
        lambda m, a, y, p: abs(a - y),
        lambda m, a, y, p: m.if_positive(a - y, m.number(1), m.number(-1)),
        kinks=lambda m, a, y, p: [a - y],
        algebraic=True,
    ),
    Function(
        "huber",
        _huber,
        lambda m, a, y, p: _clip(m, a - y, -p, p),
        default=1.0,
        usual=(0.3, 2.5),
        least_param=0,
        joins=lambda m, a, y, p: [abs(a - y) - p],
        algebraic=True,
    ),
    Function(
        "log_cosh",
        lambda m, a, y, p: abs(a - y) + m.log1p(m.expm1(-2 * abs(a - y)) / 2),
        lambda m, a, y, p: m.tanh(a - y),
    ),
    Function(
        "hinge",
        lambda m, a, y, p: m.max(1 - y * a, 0),
        lambda m, a, y, p: m.if_positive(1 - y * a, -y, 0),
        kinks=lambda m, a, y, p: [1 - y * a],
        algebraic=True,
        targets="signs",
    ),
    Function(
        "cosine",  # 1 − a·y / (‖a‖ ‖y‖) is half the squared distance between the unit vectors
        lambda m, a, y, p: (a / _norm(m, a) - y / _norm(m, y)) ** 2 / 2,
        _cosine_prime,
        coupled=True,
        least_units=2,
        algebraic=True,
        targets="non_zero",
        normalises=True,
    ),
    Function(
        "binary_cross_entropy",
        lambda m, a, y, p: -_times_log(m, y, a) - _times_log(m, 1 - y, 1 - a),
        lambda m, a, y, p: (a - y) / (a * (1 - a)),
        outputs=("sigmoid", "softmax"),
        targets="unit",
        logarithmic=True,
    ),
    Function(
        "cross_entropy",
        lambda m, a, y, p: -_times_log(m, y, a),
        lambda m, a, y, p: -y / a,
        outputs=("softmax", "sigmoid"),
        targets="distribution",
        logarithmic=True,
    ),
    Function(
        "negative_log_likelihood",
        lambda m, a, y, p: -y * a,
        lambda m, a, y, p: -y,
        outputs=("log_softmax",),
        targets="distribution",
    ),
    Function(
        "binary_cross_entropy_with_logits",
        lambda m, a, y, p: y * softplus(m, -a) + (1 - y) * softplus(m, a),
        lambda m, a, y, p: (1 - y) * sigmoid(m, a) - y * sigmoid(m, -a),
        outputs=("identity",),
        targets="unit",
        squash="sigmoid",
    ),
    Function(
        "cross_entropy_with_logits",
        lambda m, a, y, p: -y * log_softmax(m, a),
        lambda m, a, y, p: softmax(m, a) * m.sum(y) - y,
        coupled=True,
        outputs=("identity",),
        targets="distribution",
        squash="softmax",
    ),
    Function(
        "poisson",
        lambda m, a, y, p: a - _times_log(m, y, a),
        lambda m, a, y, p: 1 - y / a,
        outputs=("exp", "softplus"),
        targets="counts",
        logarithmic=True,
    ),
]

ACTIVATIONS = {f.name: f for f in _ACTIVATIONS}
LOSSES = {L.name: L for L in _LOSSES}

# A failing case is shrunk towards these, in this order.
PLAINEST = (
    "identity",
    "relu",
    "sigmoid",
    "tanh",
    "leaky_relu",
    "half_squared_error",
    "squared_error",
)


class Bound:
    """A function with its arithmetic and parameter filled in: `f(q)`, `L.prime(a, y)`."""

    __slots__ = ("function", "m", "p")

    def __init__(self, function: Function, m: Maths, p: float | None = None) -> None:
        self.function, self.m, self.p = function, m, None if p is None else m.number(p)

    def __call__(self, *args: Number) -> Number:
        return self.function.value(self.m, *args, self.p)

    def prime(self, *args: Number) -> Number:
        return self.function.prime(self.m, *args, self.p)

    def kinks(self, *args: Number) -> list[Number]:
        return self.function.kinks(self.m, *args, self.p) if self.function.kinks else []

    def joins(self, *args: Number) -> list[Number]:
        return self.function.joins(self.m, *args, self.p) if self.function.joins else []
