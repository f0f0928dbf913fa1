"""The verdicts on Liger, dlib and TensorFlow.js. `make libraries` installs them and runs this."""

import pytest

from support import EXAMPLES, cli_report


def failures(*words):
    report = cli_report("check", "--seed", 1, "--no-corpus", *words)
    assert report["verdict"] != "inconclusive"
    return report["failures"]


def liger(name):
    return failures(EXAMPLES / f"liger.py:{name}", "--cases", 60)


def dlib(name):
    return failures(EXAMPLES / f"dlib_layers.py:{name}")


def tfjs(name):
    return failures("--", "node", EXAMPLES / "js/tfjs.js", name)


@pytest.mark.parametrize(
    "library, name", [(liger, "layer_norm"), (dlib, "conv2d"), (tfjs, "conv2d")]
)
def test_passes(library, name):
    assert library(name) == []


@pytest.mark.parametrize(
    "library, name, expected, words",
    [
        (liger, "cross_entropy", ("layout", ["logits"], None), "logits transposed"),
        (liger, "linear_twice", ("state", ["x", "weight"], None), "second backward pass"),
        (liger, "linear_once", ("gradient", ["weight"], "path_missing"), "x frozen"),
        (dlib, "layer_norm", ("gradient", ["x"], None), "weight and bias are right"),
        (tfjs, "avg_pool2d", ("gradient", ["x"], "setting_ignored"), "count_padding=True"),
    ],
)
def test_fails(library, name, expected, words):
    [failure] = library(name)
    assert (failure["equation"], failure["inputs"], failure["mistake"]) == expected
    assert words in " ".join(failure["message"].split())
