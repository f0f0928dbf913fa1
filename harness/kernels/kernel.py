"""A candidate from a function that its framework differentiates."""

import os
import sys
from functools import cache
from importlib import import_module
from typing import Any

from backcheck.candidates import Candidate
from backcheck.impl.reading.misuse import Misuse
from backcheck.kernels import frameworks
from backcheck.kernels.declaring import Declaring, name_of


def kernel(
    function: Any,
    stands_for: Any = None,
    *,
    framework: str | None = None,
    device: Any = None,
    **declaration: Any,
) -> Candidate:
    """Check a `torch.autograd.Function`, a module, a `jax.custom_vjp`, or any function of either.

    It `stands_for` a plain version, or the name of a built-in operation, an activation or a loss.
    Without either, its gradient is held to its own forward pass. It is called with the inputs and
    then the declared settings, all by position. The `device` is the example's, or else the CPU.
    """
    for key in ("adds", "operation"):
        if declaration.get(key):
            raise Misuse(f"{key}: only backcheck.candidate takes this key")
    examples = declaration.get("inputs")
    clues = [
        function,
        *(examples if isinstance(examples, list | tuple) else [examples]),
        stands_for,
    ]
    framework = frameworks.of_kernel(framework, *clues)
    declaring = Declaring(function, stands_for, declaration, framework, device)
    family = declaring.family(cache(lambda: runner.shape_of_loss()))
    declared = family.declaration
    _refuse_interpreted_bfloat16([declared.precision.dtype, *declared.dtypes.values()])
    runner = import_module(f"backcheck.kernels.{framework}_runner").Runner(
        declaring.call, declared, declaring.device
    )
    name = name_of(function)
    runner.__name__ = declared.operation.removesuffix("()") if name == "lambda" else name
    return Candidate(runner, family, compiles=True)


def _refuse_interpreted_bfloat16(dtypes: list[str]) -> None:
    interpreted = os.environ.get("TRITON_INTERPRET", "").lower() in ("1", "true", "on", "yes", "y")
    if interpreted and "triton" in sys.modules and "bfloat16" in dtypes:
        raise Misuse(
            "dtype: Triton's interpreter (TRITON_INTERPRET=1) computes bfloat16 wrongly,"
            " so a correct"
            " kernel would fail. Check float16 or float32 there, and bfloat16 on a GPU"
        )
