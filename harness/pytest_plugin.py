"""Options for the `check` calls in a pytest run. Every pytest run loads this, so it is light."""

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    import pytest

# Of the innermost pytest run in this process. They apply where a call gives no value of its own.
options: list[dict[str, Any]] = []


def pytest_addoption(parser: "pytest.Parser") -> None:
    group = parser.getgroup("backcheck")
    group.addoption("--backcheck-cases", type=int, metavar="N", help="cases for each check")
    group.addoption("--backcheck-seed", type=int, metavar="N", help="seed for each check")


def pytest_configure(config: "pytest.Config") -> None:
    given = {key: config.getoption(f"backcheck_{key}") for key in ("cases", "seed")}
    options.append(given | {"root": config.rootpath, "folder": config.invocation_params.dir})
    config.add_cleanup(options.pop)  # type: ignore[arg-type]
