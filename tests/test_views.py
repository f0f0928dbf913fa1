"""The terminal, `explain` and the page. UPDATE_GOLDEN=1 rewrites the golden files."""

import json
import os
import re
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest

import backcheck
from backcheck.properties.networks.diagnosis.mistakes import DESCRIBED
from backcheck.views.networks.message import FORMULAS
from backcheck.views.networks.symbols import legend
from candidates import faulty
from support import (
    BACKCHECK,
    CASE,
    ENV,
    EXAMPLES,
    TESTS,
    checked,
    cli,
    needs,
    redeclared,
    report_of,
)

HOSTILE = "</pre><script>document.title='ran'</script><img src=x onerror=alert(1)>\x1b[2J\x00"
WRONG = """
from candidates.faulty import make
linear = {"activations": ["identity"], "losses": ["half_squared_error"]}
transposed = make("weights_not_transposed", sizes=[2, 2, 2], **linear)
mean = make("mean_instead_of_sum", **linear)
param = make("param_ignored", activations=["tanh", "leaky_relu"], losses=["hinge", "huber"])
"""


@pytest.fixture(autouse=True)
def files():
    shutil.copy(EXAMPLES / "numpy_network.py", "right.py")
    Path("case.json").write_text(json.dumps(CASE))
    Path("batch.json").write_text(
        json.dumps(
            CASE | {"x": [[1, 2], [2, 0.5]], "y": [[0], [3]], "reduction": "mean", "l2": 0.5}
        )
    )
    Path("wrong.py").write_text(WRONG)


def assert_golden(name, text):
    path = TESTS / "golden" / f"{name}.txt"
    if os.environ.get("UPDATE_GOLDEN"):
        path.write_text(text, "utf-8")
    assert text == path.read_text("utf-8")
    assert max(map(len, text.splitlines())) <= 80 and "\x1b" not in text


@pytest.mark.parametrize(
    "name, words, encoding",
    [
        ("named", ["check", "wrong.py:transposed", "--seed", 1], "utf-8"),
        ("named_ascii", ["check", "wrong.py:transposed", "--seed", 1], "ascii"),
        ("convention", ["check", "wrong.py:mean", "--seed", 1], "utf-8"),
        ("explain", ["explain", "case.json", "wrong.py:param"], "utf-8"),
        ("explain_squared", ["explain", "batch.json", "--notation", "squared"], "cp1252"),
    ],
)
def test_golden(name, words, encoding):
    assert_golden(name, cli(*words, env={"PYTHONIOENCODING": encoding}).stdout)


def test_golden_pass():
    text = cli("check", "right.py", "--seed", 1).stdout
    assert len(text.splitlines()) <= 4
    text += "\n" + cli("check", "right.py", "--seed", 1, "--verbose").stdout
    assert_golden("pass", re.sub(r"\d\.\de-1\d", "#.#e-1#", text))  # these follow NumPy's streams


def test_explain_with_oracles():
    lines = cli("explain", "case.json", "--oracles").stdout.splitlines()
    at = next(n for n, line in enumerate(lines) if "∂l/∂w[1,1,2]" in line)
    assert [line.split()[-1] for line in lines[at : at + 4]] == ["-0.225"] * 4
    assert [line.split()[0] for line in lines[at + 1 : at + 4]] == ["finite", "torch", "jax"]


def test_explain_summarises_a_large_case():
    layer = backcheck.Layer(np.ones((100, 200)), np.zeros(100), "identity")
    Path("large.json").write_text(
        json.dumps(
            backcheck.Case(
                [layer], "half_squared_error", np.ones((8, 200)), np.zeros((8, 100))
            ).to_dict()
        )
    )
    text = cli("explain", "large.json", "right.py").stdout
    assert (
        len(text.splitlines()) < 30
        and re.search(r"dW\[1\] +100x200 +1600 ", text)
        and "0 of 20,000" in text
    )


def hostile_report():
    def hostile(case):
        if len(case.x) > 1:
            raise ValueError(HOSTILE)
        return inner(case)

    inner = faulty.make("missing_sum", activations=["identity"], losses=["squared_error"])
    hostile.__name__ = HOSTILE
    return checked(redeclared(inner, hostile), cases=60, corpus="corpus")


def test_a_candidates_text_stays_text():
    from xml.etree import ElementTree

    from backcheck.views.junit import junit

    report = hostile_report()
    assert "\x1b" not in str(report) and "<script>" in str(report)
    assert "<script" not in report._repr_html_() and "&lt;script&gt;" in report._repr_html_()
    assert "<script>" in ElementTree.fromstring(junit(report, 0)).find(".//failure").text
    assert [path.parent.parent.name for path in Path("corpus").rglob("*.json")] == ["corpus"] * 2


@needs(shutil.which("chromium"), "chromium")
def test_the_page_in_a_browser(tmp_path):
    from backcheck.views.page import fragment

    report = hostile_report()
    page = fragment(report, whole_page=True)
    assert not re.search(r"""<[^>]*(src|href)=|url\(""", page)
    # Without the page's own policy, so that only its escaping stands between the text and a script.
    Path("page.html").write_text(re.sub(r"<meta http-equiv[^>]*>", "", page), "utf-8")
    flags = ["--headless", "--disable-gpu", "--disable-quic", "--no-first-run", "--disable-sync"]
    flags += [
        "--disable-background-networking",
        "--disable-component-update",
        f"--user-data-dir={tmp_path}/profile",
    ]
    flags += ["--no-sandbox"] * (os.geteuid() == 0)
    command = ["chromium", *flags, "--dump-dom", (tmp_path / "page.html").as_uri()]
    dom = subprocess.run(command, capture_output=True, encoding="utf-8", timeout=120).stdout
    assert "<title>backcheck: fail</title>" in dom and "<script" not in dom and "<img" not in dom
    assert dom.count('<line class="wrong"') == 1
    [named] = [failure for failure in report.failures if failure.mistake]
    assert named.unshrunk.case.summary in dom
    mapped, shrunk = (
        list(case.layers[0].weights.shape) for case in (named.unshrunk.case, named.case)
    )
    assert mapped != shrunk and f"dW[1] {mapped}" in dom and '<td class="heat4"' in dom
    assert "missing_sum" in dom and "∂l/∂w[1,1,1]" in dom


@pytest.mark.parametrize("no_color, coloured", [("", True), ("1", False)])
def test_colour_on_a_terminal(no_color, coloured):
    ours, theirs = os.openpty()
    command = [*BACKCHECK, "check", "right.py", "--cases", "20"]
    subprocess.run(command, stdout=theirs, env=ENV | {"NO_COLOR": no_color}, check=True)
    assert (b"\x1b[" in os.read(ours, 100)) == coloured


def test_an_exact_zero_has_no_tolerance_to_show():
    case = backcheck.Case([backcheck.Layer([[1, 1]], [0], "identity")], "huber", [[1, 0]], [[0.5]])
    text = str(report_of(backcheck.verify, case, backcheck.Result([[[0.5, 1]]], [[0.5]])))
    assert re.search(r"dW\[1\]\[1,2\] +1 +0 +exact", text)


def test_each_symbol_of_a_formula_is_defined():
    for formula in [*FORMULAS.values(), *(each.yours for each in DESCRIBED.values())]:
        shown = {symbol for symbol in "qrδ" if re.search(rf"\b{symbol}\b", formula)}
        assert shown <= set(re.findall(r"(\w) (?:is|=)", legend(formula))), formula
