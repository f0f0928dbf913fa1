"""The same numbers, laid out otherwise in memory."""

from typing import Any

import torch
from torch import Tensor

_FILLER = 7  # between the entries, so that a wrong read gives a wrong number and no crash


def laid_out(x: Tensor, layout: str | None) -> Tensor:
    """A new tensor. Its storage is never smaller than a contiguous one's."""
    long = [axis for axis, n in enumerate(x.shape) if n > 1]
    order = list(range(x.ndim))
    if layout in ("transposed", "permuted") and len(long) > 1:
        a, b = long[:2] if layout == "permuted" else long[-2:]
        order[a], order[b] = b, a
        return x.permute(order).contiguous().permute(order)
    if layout == "expanded":
        same = [axis for axis in long if torch.equal(x, x.narrow(axis, 0, 1).expand_as(x))]
        once = x[tuple(slice(1) if axis in same else slice(None) for axis in order)].contiguous()
        strides = [0 if axis in same else stride for axis, stride in enumerate(once.stride())]
        storage = _filled(x, [x.numel()])
        storage[: once.numel()] = once.view(-1)
        return storage.as_strided(x.shape, strides)
    if layout in (None, "shared") or not long:
        return x.clone()
    if len(long) > 1:  # rows of a wider matrix
        return _filled(x, [*x.shape[:-1], x.shape[-1] + 3])[..., 1:-2].copy_(x)
    return _filled(x, [*x.shape, 2])[..., 1].copy_(x)


def _filled(like: Tensor, shape: list[int]) -> Tensor:
    return like.new_full(shape, _FILLER if like.is_floating_point() else 0)


class _InPlaceOf(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, leaf: Tensor, others: list[Tensor]) -> Tensor:
        return others[0].detach()

    @staticmethod
    def backward(ctx: Any, g: Tensor) -> tuple[Tensor, None]:
        return g, None


def in_place_of(leaf: Tensor, copy: Tensor) -> Tensor:
    """The copy, whose gradient goes to the leaf. It is no leaf itself, so it may be written to."""
    found: Tensor = _InPlaceOf.apply(leaf, [copy]) if leaf.requires_grad else copy  # type: ignore[no-untyped-call]
    return found
