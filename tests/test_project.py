"""The layout, the start-up cost, the package, and the manual's examples."""

import ast
import re
import shlex
import shutil
import subprocess
import sys
from graphlib import TopologicalSorter
from pathlib import Path

import pytest

from backcheck.impl.operations.catalogue import BUILTINS
from backcheck.impl.table import ACTIVATIONS, LOSSES
from backcheck.properties.networks.keys import DEFAULTS
from backcheck.properties.operations import keys
from candidates import faulty
from support import EXAMPLES, ROOT, TESTS, cli

FOLDERS = ["impl", "oracles", "properties"]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def run(*command, **keys):
    return subprocess.run(
        list(map(str, command)), check=True, capture_output=True, text=True, **keys
    ).stdout


def module_of(path):
    parts = path.relative_to(ROOT).with_suffix("").parts
    return ".".join(["backcheck", *(part for part in parts if part not in ("harness", "__init__"))])


MODULES = {
    module_of(p): p for folder in (*FOLDERS, "harness") for p in (ROOT / folder).rglob("*.py")
}


def imports(module):
    """Our own modules that it imports, at the top or inside a function."""
    for node in ast.walk(ast.parse(MODULES[module].read_text("utf-8"))):
        if isinstance(node, ast.ImportFrom):
            assert node.level == 0
            names = [f"{node.module}.{alias.name}" for alias in node.names]
            yield from {name if name in MODULES else node.module for name in names} & MODULES.keys()
        elif isinstance(node, ast.Import):
            yield from {alias.name for alias in node.names} & MODULES.keys()


def imported_by(prefix):
    found = {name for m in MODULES if m.startswith(f"backcheck.{prefix}") for name in imports(m)}
    assert found
    return {name.removeprefix("backcheck.") for name in found}


@pytest.mark.parametrize("folder", FOLDERS)
def test_each_folder_imports_only_those_before_it(folder):
    allowed = tuple(FOLDERS[: FOLDERS.index(folder) + 1])
    assert [name for name in imported_by(folder) if not name.startswith(allowed)] == []


def test_the_imports_have_no_cycle():
    order = list(TopologicalSorter({m: set(imports(m)) for m in MODULES}).static_order())
    assert order.index("backcheck.impl.general") < order.index("backcheck.api")


@pytest.mark.parametrize(
    "prefix, barred",
    [
        ("properties.engine", "network|operation|tape"),
        ("oracles.rounding", "network|operation|tape"),
        ("report", "views|printable"),
        ("files", "views|printable|report|runners"),
    ],
)
def test_what_must_not_be_imported(prefix, barred):
    assert [name for name in imported_by(prefix) if re.search(barred, name)] == []


@pytest.mark.parametrize("name", ["finite_differences", "torch_autograd", "jax_grad"])
def test_oracles_use_no_derivative_of_ours(name):
    assert not re.search(
        r"prime|jacobian|bridge|matrix import", (ROOT / "oracles" / f"{name}.py").read_text("utf-8")
    )


def test_help_and_the_plugin_load_nothing_heavy():
    for start in (
        "import backcheck.cli as c; c.cli.main(['--help'], standalone_mode=False)",
        "import backcheck.pytest_plugin",
    ):
        assert run(
            sys.executable,
            "-c",
            f"{start}; import sys; print({{'numpy', 'hypothesis'}} & set(sys.modules))",
        ).endswith("set()\n")


@pytest.mark.parametrize("route", ["wheel", "git"])
def test_the_package_works_outside_the_checkout(route, tmp_path):
    source = tmp_path / "source"
    for folder in (*FOLDERS, "harness"):
        shutil.copytree(
            ROOT / folder, source / folder, ignore=shutil.ignore_patterns("__pycache__")
        )
    for name in ("pyproject.toml", "README.md"):
        shutil.copy(ROOT / name, source)
    if route == "wheel":
        run(sys.executable, "-m", "build", source, "--outdir", "dist")  # by way of the sdist
        [package] = Path("dist").glob("*.whl")
    else:
        identity = shlex.split("-c user.name=test -c user.email= -c commit.gpgsign=false")
        for words in (["init"], ["add", "."], [*identity, "commit", "-m", "Copy"]):
            run("git", *words, cwd=source)
        package = f"git+{source.as_uri()}"
    run(sys.executable, "-m", "venv", "venv")
    run("venv/bin/pip", "install", "--no-compile", package)
    shutil.rmtree(source)

    [site] = Path("venv/lib").glob("*/site-packages")
    assert (site / "backcheck/py.typed").exists()
    assert not any((site / name).exists() for name in ("torch", "jax", *FOLDERS))
    for language in ("python", "c", "js"):
        run("venv/bin/backcheck", "init", language)
    assert run("venv/bin/backcheck", "check", "adapter.py", "--html", "page.html").startswith(
        "PASS"
    )
    run("venv/bin/backcheck", "export", "--format", "c", "--cases", 2, "-o", "suite.h")
    assert (
        subprocess.run(
            ["venv/bin/backcheck", "selftest", "--cases", "5"], capture_output=True
        ).returncode
        == 3
    )


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text("utf-8"), re.S | re.M)


MY_NETWORK = """
import backcheck

def backprop(layers, x, y):
    from candidates import faulty
    layers = [backcheck.Layer(*each) for each in layers]
    result = faulty.make(None)(backcheck.Case(layers, "half_squared_error", x, y))
    return result.weights, result.biases
"""


@pytest.mark.parametrize(
    "page", [p for p in PAGES if blocks(p, "python") + blocks(p, "sh")], ids=lambda p: p.name
)
def test_the_manuals_examples_run(page, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(TESTS))
    commands = [
        shlex.split(line)[1:] for block in blocks(page, "sh") for line in block.splitlines()
    ]
    Path("case.json").write_text(blocks(ROOT / "docs/formats.md", "json")[0])
    Path("my_network.py").write_text(MY_NETWORK)
    for words in commands if ["init", "python"] in commands else [["init", "python"], *commands]:
        assert cli(*words).returncode == 0, words
    if code := "\n".join(blocks(page, "python")):
        shutil.copy(EXAMPLES / "rms_norm.py", ".")
        Path("test_page.py").write_text(code, "utf-8")
        run(sys.executable, *(["-m", "pytest"] if "def test_" in code else ["test_page.py"]))


def test_the_readmes_diagnosis_is_real():
    command, _, shown = blocks(PAGES[0], "console")[0].partition("\n")
    shutil.copytree(EXAMPLES, "examples", ignore=shutil.ignore_patterns("js", "c", "site-packages"))
    assert cli(*command.split()[2:]).stdout == shown


def test_the_manual_lists_every_name_and_its_links_lead_somewhere():
    for page, names in {
        "equations": [*ACTIVATIONS, *LOSSES],
        "mistakes": faulty.CATALOGUE,
        "adapters": DEFAULTS,
        "operations": [*BUILTINS, *keys.DEFAULTS.keys() - keys.FOR_KERNELS],
        "kernels": keys.FOR_KERNELS,
    }.items():
        text = (ROOT / "docs" / f"{page}.md").read_text("utf-8")
        assert [name for name in names if f"`{name}`" not in text] == []
    for page in PAGES:
        for target, anchor in re.findall(r"\]\(([\w./-]+)#?([\w-]*)\)", page.read_text("utf-8")):
            assert (page.parent / target).exists(), target
            headings = (
                re.findall(r"^#+ (.*)", (page.parent / target).read_text("utf-8"), re.M)
                if anchor
                else [""]
            )
            assert anchor in [heading.lower().replace(" ", "-") for heading in headings], (
                target,
                anchor,
            )


def test_the_operations_equations_have_the_labels_of_their_steps():
    labels = set(
        re.findall(r'step\("(\w+)"', (ROOT / "oracles/operations/forms.py").read_text("utf-8"))
    )
    page = "".join(blocks(ROOT / "docs/operation-equations.md", "text"))
    assert len(labels) > 25 and labels <= set(re.findall(r"^\w+", page, re.M))
