"""Running a JAX kernel on a case."""

from functools import partial
from typing import Any

import jax
import jax.numpy as jnp

from backcheck.impl.operations.case import OperationCase
from backcheck.kernels.runner import KernelRunner, check_shapes
from backcheck.oracles.operations.parts import SECOND, TANGENT, Part, numbered, upstream_names
from backcheck.oracles.recorders.jax_recorder import QUICKLY, arrays, flat, wide_enough
from backcheck.properties.operations.answers import KernelResult

Inputs = dict[str, Any]


class Runner(KernelRunner):
    def __init__(self, *args: Any) -> None:
        super().__init__(*args)
        self.compiled: dict[Any, Any] = {}
        self.eager = False  # whether the kernel looks at its values, and so cannot be compiled

    def _on_device(self) -> Any:
        return jax.default_device(
            jax.devices(self.device)[0] if isinstance(self.device, str) else self.device
        )

    def try_device(self) -> None:
        with self._on_device(), wide_enough(self.declaration.precision.dtype):
            jax.device_put(jnp.dtype(self.declaration.precision.dtype).type(1))

    def forward(self, case: OperationCase) -> list[Any]:
        with self._on_device(), wide_enough(case.dtype):
            return flat(self.call, list(case.inputs), case.settings)(
                *map(jnp.asarray, arrays(case).values())
            )

    def run(self, case: OperationCase) -> KernelResult:
        inputs, passes = arrays(case), partial(self._passes, case)
        key = (
            repr(case.settings),
            *((name, x.shape) for name, x in inputs.items()),
            len(case.upstreams),
        )
        with self._on_device(), wide_enough(case.dtype, *case.dtypes.values()):
            given = inputs, case.upstreams, case.directions
            try:
                compiled = self.compiled.setdefault(key, jax.jit(passes, compiler_options=QUICKLY))
                found = None if self.eager else compiled(*given)
            except (jax.errors.JAXTypeError, jax.errors.JAXIndexError):
                found, self.eager = None, True
            outputs, gradients, tangents, second = found or passes(
                *jax.tree.map(jnp.asarray, given)
            )
        more = dict(zip(numbered(TANGENT, len(tangents)), tangents))
        return KernelResult(
            outputs=outputs,
            gradients=gradients,
            more=more | {Part(SECOND, k): g for k, g in second.items()},
        )

    def _passes(
        self, case: OperationCase, inputs: Inputs, upstream: list[Any], directions: Inputs | None
    ) -> Any:
        """Of the case it uses only the shapes and the settings."""
        varied = {name: inputs[name] for name in self.declaration.gradients}

        def forward(varied: Inputs) -> list[Any]:
            outputs = flat(self.call, list(case.inputs), case.settings)(
                *map((inputs | varied).get, case.inputs)
            )
            check_shapes(outputs, case)
            return [y.reshape(g.shape) for y, g in zip(outputs, upstream)] or outputs

        def both(varied: Inputs, upstream: list[Any]) -> tuple[Inputs, list[Any]]:
            outputs, backward = jax.vjp(forward, varied)
            sent = [g.astype(y.dtype) for y, g in zip(outputs, upstream)] or list(
                map(jnp.ones_like, outputs)
            )
            return backward(sent)[0], outputs

        gradients, outputs = both(varied, upstream)
        tangents, second = [], {}
        directions = directions and {
            name: directions[name].astype(x.dtype) for name, x in varied.items()
        }
        if directions and self.declaration.forward_mode:
            tangents = jax.jvp(forward, [varied], [directions])[1]
        if directions and self.declaration.order > 1:
            second, of_upstream = jax.vjp(both, varied, upstream, has_aux=True)[1](directions)
            second |= zip(upstream_names(len(upstream)), of_upstream)
        return outputs, gradients, tangents, second
