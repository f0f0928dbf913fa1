"""One result, on the user's own network and data."""

from collections.abc import Iterator

from backcheck.impl.network.case import Case, checked_case
from backcheck.impl.reading.misuse import flag
from backcheck.impl.result import Result
from backcheck.impl.words import listed
from backcheck.oracles.network.envelope import NetworkEnvelope, Part
from backcheck.oracles.rounding.envelope import Answer
from backcheck.oracles.rounding.precision import Precision
from backcheck.printable import Failure, Report
from backcheck.properties.engine.answers import Broken
from backcheck.properties.engine.compare import resolution
from backcheck.properties.engine.trials import Trial, judged
from backcheck.properties.networks.answers import read_shaped
from backcheck.properties.networks.coverage import FIRST
from backcheck.properties.networks.diagnosis.diagnose import confirmed
from backcheck.properties.networks.diagnosis.fault import NetworkFault
from backcheck.properties.networks.family import Networks
from backcheck.properties.networks.keys import everything
from backcheck.properties.networks.sharpness import could_hide_a_quarter, distinguishes_from_zero
from backcheck.views.findings import finding

_ANY_NETWORK = Networks(everything({}))


def verify(
    case: Case,
    result: Result,
    *,
    bias: bool = True,
    accumulate: str | None = None,
    activation_error: float = 0,
    compute: str | int | None = None,
) -> Report:
    """Judge one result on your own network and data. Raises `Failure` unless it is a pass."""
    __tracebackhide__ = True
    precision = Precision.of(checked_case(case).dtype, accumulate, activation_error, compute)
    envelope = NetworkEnvelope(case, precision)
    try:
        trial = judged(
            _ANY_NETWORK, envelope, read_shaped(envelope.shapes, result, flag(bias, "bias"))
        )
    except Broken as broken:
        trial = Trial(_ANY_NETWORK, envelope, broken=broken)

    report = Report(
        "your result", case.dtype, measure=lambda: {FIRST: resolution(envelope, Part("weights", 1))}
    )
    if trial.failed and confirmed(trial):
        symptoms = _ANY_NETWORK.symptoms(trial)
        report.failures = [finding(NetworkFault(*symptom, trial)) for symptom in symptoms]
    elif not trial.passed:
        report.doubts.append(
            f"The true result is not finite in {case.dtype}, or too unstable to judge."
        )
    else:
        report.doubts += _blind_spots(envelope, trial.answer)
    report.cases, report.unjudged = (0, 1) if report.doubts else (1, 0)
    if report.verdict != "pass":
        raise Failure(report)
    return report


def _blind_spots(envelope: NetworkEnvelope, answer: Answer) -> Iterator[str]:
    if blind := [str(k) for k in envelope.f if could_hide_a_quarter(envelope, answer, k)]:
        cause = "rounding and kinks" if envelope.on_kink else "rounding"
        yield (
            f"On this case the gradient of layer {listed(blind)} could be a quarter wrong and pass,"
            f" for all that {cause} may explain. Try fewer layers, other values or a wider dtype."
        )
    elif not any(
        distinguishes_from_zero(envelope, part.layer, part.field) for part in answer if part.layer
    ):
        yield "On this case the true gradient cannot be told from zero."
