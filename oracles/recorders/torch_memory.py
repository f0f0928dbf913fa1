"""Which steps a tensor holds. A view is read by its strides, so it sees later writes."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from backcheck.impl.dtypes import Array
from backcheck.oracles.tape.functions import written
from backcheck.oracles.tape.step import Step, constant

Layout = tuple[Any, ...]


def array_of(tensor: Tensor) -> Array:
    dtype = torch.float64 if tensor.is_floating_point() else tensor.dtype
    return tensor.detach().to("cpu", dtype, copy=True).numpy()


def as_real(tensor: Tensor) -> Tensor:
    """A complex number is two reals, along one more axis."""
    if not tensor.is_complex():
        return tensor
    return torch.view_as_real(tensor.conj() if tensor.is_conj() else tensor)


class _Storage:
    def __init__(self, tensor: Tensor, content: Step, watched: bool) -> None:
        self.whole = _whole(tensor)  # which also keeps its address from being used again
        self.content = content  # in the order of memory
        self.views: dict[Layout, Step] = {}
        self.copy = _bytes(self.whole).clone() if watched else None


class Memory:
    def __init__(self, watched: bool) -> None:
        """A `watched` memory notices writes that go round PyTorch, as Triton's do."""
        self.watched, self._storages = watched, dict[int, _Storage]()

    def holds(self, tensor: Tensor) -> bool:
        return self._storage(as_real(tensor)) is not None

    def forget(self, tensor: Tensor) -> None:
        """Its numbers are now a constant."""
        if tensor.numel() == _length(tensor):
            self._storages.pop(key_of(tensor), None)
        elif self.holds(tensor):
            self.write(tensor, constant(array_of(as_real(tensor))))

    def read(self, tensor: Tensor) -> Step:
        if tensor.is_complex():
            step = self.read(as_real(tensor))
            return step * np.array([1, -1]) if tensor.is_conj() else step
        if (storage := self._storage(tensor)) is None:
            return constant(array_of(tensor))
        layout = _layout(tensor)
        if layout not in storage.views:
            storage.views[layout] = _viewed(storage.content, tensor)
        return storage.views[layout]

    def write(self, tensor: Tensor, step: Step) -> None:
        tensor = as_real(tensor)
        order = _order(tensor)
        if tensor.numel() == _length(tensor) and tensor.permute(order).is_contiguous():
            content = step.permute(*order)
        else:
            old = self._storages.get(key_of(tensor))
            before = old.content if old else constant(array_of(_whole(tensor)))
            content = written(before, _positions(tensor), step)
        storage = self._storages[key_of(tensor)] = _Storage(tensor, content, self.watched)
        storage.views[_layout(tensor)] = step

    def _storage(self, tensor: Tensor) -> _Storage | None:
        storage = self._storages.get(key_of(tensor))
        if storage is None or storage.whole.dtype != tensor.dtype:
            return None
        if storage.copy is not None and not torch.equal(storage.copy, _bytes(storage.whole)):
            del self._storages[key_of(tensor)]
            return None
        return storage


def key_of(tensor: Tensor) -> int:
    key: int = tensor.untyped_storage()._cdata
    return key


def _length(tensor: Tensor) -> int:
    return tensor.untyped_storage().nbytes() // tensor.element_size()


def _whole(tensor: Tensor) -> Tensor:
    return tensor.detach().as_strided([_length(tensor)], [1], 0)


def _bytes(flat: Tensor) -> Tensor:
    return flat.view(torch.uint8)


def _layout(tensor: Tensor) -> Layout:
    return tensor.storage_offset(), tensor.shape, tensor.stride()


def _order(tensor: Tensor) -> list[int]:
    """Its axes, from the slowest in memory."""
    strides = tensor.stride()
    axes = list(range(tensor.ndim))
    return axes if tensor.is_contiguous() else sorted(axes, key=lambda axis: -strides[axis])


def _positions(tensor: Tensor) -> Array:
    steps = (np.arange(n) * stride for n, stride in zip(tensor.shape, tensor.stride()))
    return np.asarray(sum(np.ix_(*steps), tensor.storage_offset()))


def _viewed(content: Step, tensor: Tensor) -> Step:
    if tensor.numel() == 0:
        return constant(np.zeros(tensor.shape))
    sizes = [n if stride else 1 for n, stride in zip(tensor.shape, tensor.stride())]
    once = tensor.detach().as_strided(sizes, tensor.stride())  # without what `expand` repeats
    order = _order(once)
    if once.numel() == content.size and once.permute(order).is_contiguous():
        in_memory = content.reshape(*(sizes[axis] for axis in order))
        return in_memory.permute(*np.argsort(order).tolist()).expand(*tensor.shape)
    return content.take(_positions(once)).expand(*tensor.shape)
