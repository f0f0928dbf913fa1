"""Running a PyTorch kernel on a case, and watching what it does to its tensors."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any, cast

import torch
from torch import Tensor
from torch.autograd import forward_ad

from backcheck.impl.operations.case import UPSTREAM, OperationCase
from backcheck.kernels.runner import KernelRunner, check_shapes
from backcheck.kernels.torch_layouts import in_place_of, laid_out
from backcheck.oracles.operations.parts import (
    AGAIN,
    KEPT,
    SECOND,
    TANGENT,
    Part,
    numbered,
    upstream_names,
)
from backcheck.oracles.recorders.common import outputs_of, seeded
from backcheck.oracles.recorders.torch_recorder import differentiable, is_real, tensor_of, tensors
from backcheck.properties.engine.answers import Broken, Unsupported
from backcheck.properties.operations.answers import KernelResult


@contextmanager
def _empty_is_nan() -> Iterator[None]:
    """Deterministic mode fills new memory. Its public switch would import the compiler."""
    mode = torch.are_deterministic_algorithms_enabled()
    warns = torch.is_deterministic_algorithms_warn_only_enabled()
    torch._C._set_deterministic_algorithms(True, warn_only=warns or not mode)
    try:
        yield
    finally:
        torch._C._set_deterministic_algorithms(mode, warn_only=warns)


class Runner(KernelRunner):
    counted: list[int] | None = None  # which outputs have a gradient, if it gives more than those

    def try_device(self) -> None:
        (
            torch.tensor(
                [1], dtype=getattr(torch, self.declaration.precision.dtype), device=self.device
            )
            * 2
        ).cpu()

    def forward(self, case: OperationCase) -> list[Any]:
        return outputs_of(self.call(tensors(case, self.device), case.settings), is_real)

    def run(self, case: OperationCase) -> KernelResult:
        with differentiable():
            leaves = tensors(case, self.device)
            wanted = {
                k: leaves[k].requires_grad_()
                for k in self.declaration.gradients
                if k not in case.frozen
            }
            inputs = _handed(leaves, case)
            with _empty_is_nan():
                outputs = self._outputs(inputs, case)
                result = KernelResult(outputs=[y.detach().clone() for y in outputs])
                sent, upstream = self._upstream(outputs, case)
                result.gradients = {
                    k: g.clone() for k, g in self._backward(outputs, upstream, wanted).items()
                }
            result.more = self._changed(leaves | sent, inputs | dict(zip(sent, upstream)))
            if not result.more and set(self.declaration.overwrites) <= {UPSTREAM}:
                result.more = self._again(outputs, case, wanted, result.gradients)
            if case.directions and self.declaration.forward_mode:
                result.more |= self._tangents(case)
            if case.directions and self.declaration.order > 1:
                result.more |= self._second_order(case)
        return result

    def _outputs(self, inputs: dict[str, Tensor], case: OperationCase) -> list[Tensor]:
        outputs, n = outputs_of(self.call(inputs, case.settings), is_real), len(case.upstreams)
        if len(outputs) > n > 0:  # the rest may be marked as having no gradient
            if not case.frozen and any(y.requires_grad for y in outputs):
                self.counted = [k for k, y in enumerate(outputs) if y.requires_grad]
            if self.counted is None and case.frozen:
                raise Unsupported("its outputs cannot be told apart while an input is frozen")
            outputs = [y for k, y in enumerate(outputs) if k in (self.counted or [k])]
        check_shapes(outputs, case)
        return outputs

    def _upstream(
        self, outputs: list[Tensor], case: OperationCase
    ) -> tuple[dict[str, Tensor], list[Tensor]]:
        """By name, and copies of them to hand over."""
        given = [tensor_of(g, case.dtype, self.device) for g in case.upstreams] or list(
            map(torch.ones_like, outputs)
        )
        sent = [g.to(y.device, y.dtype).view(y.shape) for g, y in zip(given, outputs)]
        return dict(zip(upstream_names(len(sent)), sent)), [
            laid_out(g, case.layouts.get(UPSTREAM)) for g in sent
        ]

    def _backward(
        self,
        outputs: list[Tensor],
        upstream: list[Tensor],
        wanted: dict[str, Tensor],
        graph: bool = False,
    ) -> dict[str, Tensor]:
        """Of several outputs, one with no upstream gradient is left unused, as in real use."""
        used = [
            (y, g)
            for y, g in zip(outputs, upstream)
            if y.requires_grad and (graph or len(outputs) == 1 or g.any())
        ]
        if not used:
            return {name: torch.zeros_like(leaf) for name, leaf in wanted.items()}
        ys, gs = zip(*used)
        try:
            with torch.autocast(torch.device(self.device).type, enabled=False):
                found = _gradients(ys, gs, list(wanted.values()), graph)
        except RuntimeError as error:
            if "invalid gradient at index" in str(error) or "incorrect number of gradients" in str(
                error
            ):
                raise Broken(
                    "shape", f"Its backward pass does not match its inputs: {error}"
                ) from None
            raise
        return dict(zip(wanted, found))

    def _changed(self, before: dict[str, Tensor], after: dict[str, Tensor]) -> dict[Part, Any]:
        allowed = self.declaration.overwrites
        meant = [
            name
            for name in before
            if name in allowed or (UPSTREAM in allowed and name not in self.declaration.inputs)
        ]
        changed = [k for k in before if k not in meant and not torch.equal(before[k], after[k])]
        return {Part(KEPT, name): after[name].detach().double() for name in changed}

    def _again(
        self,
        outputs: list[Tensor],
        case: OperationCase,
        wanted: dict[str, Tensor],
        first: dict[str, Tensor],
    ) -> dict[Part, Any]:
        """A second backward pass: its first gradient, and any that differs."""
        with suppress(Exception):  # a function that is used twice has two forward passes pending
            others = tensors(case, self.device)
            for name in wanted:
                others[name] = others[name].flip(tuple(range(others[name].ndim))).requires_grad_()
            self.call({name: each.clone() for name, each in others.items()}, case.settings)
        try:
            second = self._backward(outputs, self._upstream(outputs, case)[1], wanted)
        except Exception:  # it is no silent fault to refuse
            return {}
        return {
            Part(AGAIN, k): g
            for n, (k, g) in enumerate(second.items())
            if not (n and torch.equal(g, first[k]))
        }

    def _directions(self, case: OperationCase) -> dict[str, Tensor]:
        return {
            k: tensor_of(v, case.dtype_of(k), self.device)
            for k, v in (case.directions or {}).items()
        }

    def _tangents(self, case: OperationCase) -> dict[Part, Any]:
        inputs = tensors(case, self.device)
        with seeded(case.seed), forward_ad.dual_level():
            for name, direction in self._directions(case).items():
                inputs[name] = forward_ad.make_dual(inputs[name], direction)  # type: ignore[no-untyped-call]
            duals = list(map(forward_ad.unpack_dual, self._outputs(inputs, case)))
            tangents = [
                torch.zeros_like(y) if tangent is None else tangent.clone() for y, tangent in duals
            ]
        return {
            part: t.reshape(g.shape)
            for part, t, g in zip(numbered(TANGENT, len(tangents)), tangents, case.upstreams)
        }

    def _second_order(self, case: OperationCase) -> dict[Part, Any]:
        leaves, directions = tensors(case, self.device), self._directions(case)
        wanted = {name: leaves[name].requires_grad_() for name in directions}
        with seeded(case.seed):
            outputs = self._outputs({name: leaf.clone() for name, leaf in leaves.items()}, case)
        sent = {name: g.requires_grad_() for name, g in self._upstream(outputs, case)[0].items()}
        first = self._backward(outputs, [g.clone() for g in sent.values()], wanted, graph=True)
        second = self._backward(list(first.values()), list(directions.values()), wanted | sent)
        shapes = [array.shape for array in (*map(case.inputs.__getitem__, wanted), *case.upstreams)]
        return {
            Part(SECOND, name): g.reshape(shape) for (name, g), shape in zip(second.items(), shapes)
        }


def _gradients(
    ys: Sequence[Tensor], gs: Sequence[Tensor], leaves: list[Tensor], graph: bool
) -> Sequence[Tensor]:
    try:
        return torch.autograd.grad(ys, leaves, gs, True, graph, materialize_grads=True)
    except RuntimeError as error:
        if "use_reentrant" not in str(error):
            raise
    # Such a checkpoint allows only the call that also writes to every other tensor's `grad`.
    for leaf in leaves:
        leaf.grad = torch.zeros_like(leaf)
    torch.autograd.backward(ys, gs, True, graph)
    return [cast(Tensor, leaf.grad) for leaf in leaves]


def _handed(leaves: dict[str, Tensor], case: OperationCase) -> dict[str, Tensor]:
    """Copies, so that the leaves show what the inputs were."""
    inputs, shared = {}, list[Tensor]()
    for name, leaf in leaves.items():
        if (layout := case.layouts.get(name)) is None:
            inputs[name] = leaf.clone()
            continue
        copy = laid_out(leaf.detach(), layout)
        if layout == "shared":
            copy = next(
                (each for each in shared if each.dtype == copy.dtype and torch.equal(each, copy)),
                copy,
            )
            shared.append(copy)
        inputs[name] = in_place_of(leaf, copy)
    return inputs
