"""Each function's error model, against the measured error of the sound ways to write it."""

from dataclasses import replace

import numpy as np
import pytest

from backcheck import Case, Layer, verify
from backcheck.impl.dtypes import FORMATS, rounded
from backcheck.impl.maths import FLOATS
from backcheck.impl.network.fused import FUSED
from backcheck.impl.table import ACTIVATIONS, LOSSES, Bound
from backcheck.oracles.network.envelope import NetworkEnvelope, Part
from backcheck.oracles.network.error_models import elementwise
from backcheck.oracles.network.pointwise import near_kink
from backcheck.oracles.rounding.activations import activation_spreads
from backcheck.oracles.rounding.noise import SPREADS, Variances
from backcheck.oracles.rounding.precision import Precision
from backcheck.properties.engine.compare import excess
from backcheck.properties.networks.answers import read
from backcheck.properties.networks.cases.ranges import Scope, q_limits
from candidates import correct
from support import TESTS

# One function's error must leave room, within a tolerance, for those of the steps around it.
MOST_SPREADS = 2.25


def spreads_used(name, dtype, activation, loss, y):
    """On a 1-1 network with a weight of 1, whose input gradient is L′ · f′ at each sample."""
    precision = Precision.of(dtype)
    low, high = q_limits(
        ACTIVATIONS[activation], LOSSES[loss], 1, Scope(precision, precision.largest)
    )
    z = np.random.default_rng(0).uniform(low, high, (1024, 1))
    z[::2] = np.clip(z[::2] / 5, low, high)
    layers = [Layer(np.ones((1, 1)), np.zeros(1), activation)]
    case = Case(layers, loss, z, y(rounded(z, dtype).astype(float)), dtype=dtype)
    envelope, answer = (
        NetworkEnvelope(case, precision),
        read(case, correct.make(name, dtype)(case.copy())),
    )
    f = envelope.f[1]
    smooth = ~near_kink(f, z, 0.05 + abs(z) / 16) if f.function.kinks else np.full(z.shape, True)
    assert smooth.mean() > 0.7
    parts = (Part("outputs"), Part("input_gradient"))
    return SPREADS * max(excess(answer[p], envelope.whole(p))[smooth].max() for p in parts)


ELEMENTWISE = [name for name in correct.ACTIVATIONS if "softmax" not in name]
ENDINGS = [
    *((name, "absolute_error", lambda z: 0 * z - 100) for name in ELEMENTWISE),
    *(
        ("identity", loss, lambda z: np.sin(40 * z) / 3)
        for loss in ("squared_error", "huber", "log_cosh")
    ),
    ("sigmoid", "binary_cross_entropy", lambda z: np.round(np.sin(40 * z) ** 2)),
    ("sigmoid", "binary_cross_entropy", lambda z: np.sin(40 * z) ** 2),
    ("identity", "binary_cross_entropy_with_logits", lambda z: np.round(np.sin(40 * z) ** 2)),
    ("sigmoid", "cross_entropy", lambda z: 0 * z + 1),
    ("exp", "poisson", lambda z: np.round(2 + 2 * np.sin(40 * z))),
    ("softplus", "poisson", lambda z: np.round(2 + 2 * np.sin(40 * z))),
]


@pytest.mark.parametrize("dtype", FORMATS)
@pytest.mark.parametrize("name", correct.NAMES)
@np.errstate(all="ignore")
def test_sound_forms_stay_well_inside_their_model(name, dtype):
    used = {f"{each[0]}, {each[1]}": spreads_used(name, dtype, *each) for each in ENDINGS}
    assert {ending: n for ending, n in used.items() if not n <= MOST_SPREADS} == {}


def test_jaxs_log1p_where_it_is_weakest():
    for share in np.linspace(0.37, 0.42, 50):
        layers = [Layer([[0], [0]], [np.log(share), np.log(1 - share)], "softmax")]
        case = Case(layers, "binary_cross_entropy", [[1]], [[0, 1]])
        verify(case, correct.make("jax_grad", "float64")(case))


def test_jaxs_tanh_where_it_stops_short_of_one():
    case = Case.load(TESTS / "samples/mish-near-19.json")
    assert verify(case, correct.make("jax_grad", "float64")(case)).verdict == "pass"


def test_a_subnormal_jacobian_in_float16():
    for z in np.linspace(-4, -3, 50):
        layers = [Layer([[0], [0], [0]], [4.5, z, -4.5], "identity")]
        case = Case(layers, "cross_entropy_with_logits", [[1]], [[0, 0, 1]], dtype="float16")
        candidate = correct.make("textbook", "float16")
        verify(case, candidate(case), accumulate=candidate.declaration.precision.accumulate)


def model_use(activation, loss, y):
    """The most that any sound form uses of the models of the function's value and slope."""
    precision, used = Precision.of("float32"), []
    low, high = q_limits(ACTIVATIONS[activation], LOSSES[loss], 1, Scope(precision, 150))
    z = rounded(np.random.default_rng(0).uniform(low, high, (4096, 1)), "float32").astype(float)
    z[::2] /= 4
    case = Case([Layer([[1]], [0], activation)], loss, z, y(z), dtype="float32")
    [f], L = case.functions()
    arguments = [z]
    if loss != "absolute_error":
        f = Bound(FUSED[activation, loss], FLOATS) if (activation, loss) in FUSED else L
        arguments.append(case.y.astype(float))
    truth = f(*arguments), f.prime(*arguments)
    spreads = elementwise(f, Variances(precision), *truth, *arguments)
    for name in correct.NAMES:
        candidate = correct.make(name, "float32")
        result = candidate(case.copy())
        values = result.outputs
        if len(arguments) == 2:  # a loss is summed, so each of its terms takes a call
            values = [
                [candidate(replace(case, x=x[None], y=t[None])).loss]
                for x, t in zip(z[:64], case.y)
            ]
        pairs = zip(
            (np.array(values), result.input_gradient), truth, np.broadcast_arrays(z, *spreads)[1:]
        )
        used.append(
            [
                np.nanmax((abs(got - true[: len(got)]) / abs(s[: len(got)])), initial=0)
                for got, true, s in pairs
            ]
        )
    return np.max(used, axis=0) / precision.u


# The loosest form of leaky_relu is tried below.
@pytest.mark.parametrize(
    "ending",
    [e for e in ENDINGS if e[0] != "leaky_relu"],
    ids=lambda ending: f"{ending[0]}-{ending[1]}",
)
def test_no_model_is_far_looser_than_its_sound_forms(ending):
    used = model_use(*ending)
    if ending[1] == "absolute_error" and ending[0] in ("identity", "relu", "relu6", "hard_tanh"):
        assert not used.any()  # the candidates only copy and clip
    else:
        assert used.min() > 0.3 and used.max() <= MOST_SPREADS, used


@pytest.mark.parametrize(
    "name, form",
    [
        ("relu6", lambda z: np.maximum(z, 0) - np.maximum(z - np.float32(6.0), 0)),
        ("hard_tanh", lambda z: (abs(z + 1) - abs(z - 1)) / 2),
        ("leaky_relu", lambda z: np.float32(0.505) * z + np.float32(0.495) * abs(z)),
    ],
)
def test_the_forms_behind_the_models_of_straight_pieces(name, form):
    z = np.random.default_rng(0).normal(0, 20, 4096).astype(np.float32)
    z[0] = 2.0**27 + 16  # until the last place is above 2, subtracting 6 is exact
    f, wide = Bound(ACTIVATIONS[name], FLOATS, ACTIVATIONS[name].default), z.astype(float)
    spread, _ = activation_spreads(name, wide, f(wide), f.prime(wide))
    assert 0.3 < np.nanmax(abs(form(z) - f(wide)) / spread) / FORMATS["float32"].u <= MOST_SPREADS
