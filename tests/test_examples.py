"""The verdict on each example, and on what `init` writes."""

import runpy
import shutil
import subprocess
from pathlib import Path

import pytest

import backcheck
from backcheck.properties.networks.answers import read
from backcheck.runners.child import Child
from backcheck.runners.process import Program
from support import EXAMPLES, checked, cli, cli_report, misuse, needs

with_packages = needs(
    shutil.which("node") and (EXAMPLES / "js/node_modules").is_dir(), "Node and `make examples`"
)
with_compiler = needs(shutil.which("cc"), "a C compiler")
with_fann = needs((EXAMPLES / "c/fann").exists(), "libfann-dev and `make examples`")
BRAIN, SYNAPTIC, FANN = EXAMPLES / "js/brain.js", EXAMPLES / "js/synaptic.js", EXAMPLES / "c/fann"


def faults(*words):
    report = cli_report("check", "--seed", 1, *words)
    assert report["verdict"] != "inconclusive"
    return [(failure["equation"], failure["mistake"]) for failure in report["failures"]]


def operation_faults(file, name, cases=None):
    """In this process, so that PyTorch and JAX are imported once."""
    report = checked(runpy.run_path(str(file))[name], seed=1, cases=cases)
    assert report.verdict != "inconclusive"
    return [(each.equation, list(each.inputs), each.mistake) for each in report.failures]


@pytest.mark.parametrize(
    "target, expected",
    [
        ("numpy_network.py", []),
        ("numpy_faulty.py", [("hidden_delta", "derivative_of_activation")]),
        ("sklearn_mlp.py:classifier", []),
        ("sklearn_mlp.py:regressor", []),
        ("sklearn_mlp.py:regressor_with_loss", [("loss", None)]),
        ("micrograd_mlp.py", []),
        ("table_sigmoid.py:table", []),
        ("table_sigmoid.py:table_with_fault", [("hidden_delta", None)]),
    ],
)
def test_python_examples(target, expected):
    assert faults(EXAMPLES / target, "--cases", 60) == expected


@pytest.mark.parametrize(
    "file, name, expected",
    [
        ("rms_norm.py", "right", []),
        ("rms_norm.py", "faulty", [("gradient", ["x"], "path_missing")]),
        ("torch_gelu.py", "right", []),
        ("torch_gelu.py", "mixed", [("gradient", ["z"], "gelu_variant")]),
        ("jax_gelu.py", "right", []),
        ("jax_gelu.py", "mixed", [("gradient", ["z"], "gelu_variant")]),
    ],
)
def test_kernels(file, name, expected):
    assert operation_faults(EXAMPLES / file, name, cases=20) == expected


@with_compiler
@pytest.mark.parametrize("name", ["layer_norm", "attention"])
def test_c_layers(name):
    assert operation_faults(EXAMPLES / "c_layers.py", name) == []


@with_compiler
@pytest.mark.parametrize("name, wrong", [("layer_norm", "x"), ("attention", "q")])
def test_c_layers_that_assign_where_they_should_add(name, wrong):
    source = (EXAMPLES / "c/layers.c").read_text()
    Path("c").mkdir()
    Path("c/layers.c").write_text(source.replace(f"d{wrong}[j] +=", f"d{wrong}[j] ="))
    shutil.copy(EXAMPLES / "c_layers.py", ".")
    found = operation_faults("c_layers.py", name, cases=20)
    assert found == [("accumulation", [wrong], None)]


@with_packages
def test_brain_js():
    assert faults("--", "node", BRAIN) == []
    report = cli_report(
        "check", "--seed", 1, "--", "node", BRAIN, "sigmoid", "tanh", "relu", "leaky_relu"
    )
    assert report["dtype"] == "float32" and [f["equation"] for f in report["failures"]] == [
        "forward"
    ]
    assert [name for name, verdict in report["features"].items() if verdict != "pass"] == [
        "leaky_relu"
    ]


@with_packages
def test_synaptic():
    assert faults("--", "node", SYNAPTIC) == [("hidden_delta", "updated_weights_in_backward")]
    layers = [backcheck.Layer([[1]], [0], "identity")] * 2
    case = backcheck.Case(layers, "half_squared_error", [[1]], [[0]], learning_rate=0.1)
    child = Child(["node", str(SYNAPTIC)])
    child.start()
    stepped = Program(child, 30).ask(case)
    child.stop()
    assert (1 - stepped["weights", 1].item()) / 0.1 == pytest.approx(0.9)
    assert (1 - read(case, backcheck.reference(case))["weights", 1].item()) / 0.1 == pytest.approx(
        1
    )


@with_fann
def test_fann():
    assert faults("--", FANN, "linear") == []
    assert faults("--", FANN, "gaussian") == [("output_delta", None)]


def test_init_python():
    assert cli("init", "python").returncode == 0 and faults("adapter.py") == []
    Path("adapter.py").write_text("mine")
    assert "exists" in misuse("init", "python") and Path("adapter.py").read_text() == "mine"


@needs(shutil.which("node"), "Node")
def test_init_js():
    assert cli("init", "js").returncode == 0 and faults("--", "node", "adapter.js") == []


@needs(shutil.which("cc") and Path("/usr/include/cjson").is_dir(), "a C compiler and libcjson-dev")
def test_init_c():
    assert cli("init", "c").returncode == 0
    subprocess.run(
        ["cc", "-Wall", "-Wextra", "-Werror", "adapter.c", "-o", "adapter", "-lcjson", "-lm"],
        check=True,
    )
    assert faults("--", "./adapter") == []
