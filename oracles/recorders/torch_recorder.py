"""Recording a PyTorch function: each operation is run as usual, and also put on the tape."""

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from functools import cache
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch._decomp import decomposition_table
from torch._ops import resolve_key
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_map_only

from backcheck.impl.dtypes import Array
from backcheck.impl.operations.case import OperationCase
from backcheck.impl.operations.description import dtype_name
from backcheck.impl.result import Result
from backcheck.oracles.recorders.common import (
    Call,
    Frame,
    Untraceable,
    coarser,
    origin_in,
    outputs_of,
    running,
)
from backcheck.oracles.recorders.torch_memory import Memory, array_of, as_real, key_of
from backcheck.oracles.recorders.torch_steps import MOVES, STEPS, TAKE_MASKS
from backcheck.oracles.tape import functions as F
from backcheck.oracles.tape.functions import Decided
from backcheck.oracles.tape.opaque import Opaque
from backcheck.oracles.tape.step import Origin, Role, Step, Tape, apply, lift, variable, written_at

Operation = Any  # one overload, such as aten.add.Tensor


def is_real(value: Any) -> bool:
    return isinstance(value, Tensor) and value.is_floating_point()


def tensors(case: OperationCase, device: Any, dtype: str | None = None) -> dict[str, Tensor]:
    return {
        name: tensor_of(array, dtype or case.dtype_of(name), device)
        for name, array in case.inputs.items()
    }


def tensor_of(array: Array, dtype: str, device: Any) -> Tensor:
    kind = getattr(torch, dtype) if array.dtype.kind == "f" else None
    return torch.tensor(array, dtype=kind, device=device)


@contextmanager
def differentiable() -> Iterator[None]:
    """enable_grad alone does not undo a caller's inference mode."""
    with torch.inference_mode(False), torch.enable_grad():
        yield


@contextmanager
def _plainly(device: Any) -> Iterator[None]:
    """Without the caller's autocast, or the fused kernels that hide a function's steps."""
    fused, torch.backends.mkldnn.enabled = torch.backends.mkldnn.enabled, False  # type: ignore[assignment]
    try:
        kind = torch.device(device).type
        with differentiable(), sdpa_kernel(SDPBackend.MATH), torch.autocast(kind, enabled=False):
            yield
    finally:
        torch.backends.mkldnn.enabled = fused


def evaluate(call: Call, case: OperationCase, device: Any) -> list[Array]:
    """In float64."""
    with _plainly(device), torch.no_grad():
        outputs = outputs_of(call(tensors(case, device, "float64"), case.settings), is_real)
    return [each.detach().cpu().numpy() for each in outputs]


def differentiate(
    call: Call, case: OperationCase, wanted: Sequence[str], device: Any, dtype: str | None
) -> Result:
    with _plainly(device):
        leaves = tensors(case, device, dtype)
        copies = {k: v.requires_grad_(k in wanted).clone() for k, v in leaves.items()}
        outputs = outputs_of(call(copies, case.settings), is_real)
        total = sum((y * y.new_tensor(g)).sum() for y, g in zip(outputs, case.upstreams))
        found = torch.autograd.grad(total, [leaves[k] for k in wanted], materialize_grads=True)  # type: ignore[arg-type]
    return Result(outputs=outputs, gradients=dict(zip(wanted, found)))


def own_rules(call: Call, case: OperationCase, wanted: Sequence[str], device: Any) -> set[Any]:
    """The backward rules in a function that are not PyTorch's."""
    with differentiable():
        inputs = {
            k: v.requires_grad_(k in wanted).clone() for k, v in tensors(case, device).items()
        }
        waiting = [each.grad_fn for each in outputs_of(call(inputs, case.settings), is_real)]
    seen = set()
    while waiting:
        if (node := waiting.pop()) is not None and node not in seen:
            seen.add(node)
            waiting += [before for before, _ in node.next_functions]
    return {
        type(node) for node in seen if isinstance(node, torch.autograd.function.BackwardCFunction)
    }


def record(
    call: Call, case: OperationCase, wanted: Collection[str], device: Any, own: bool
) -> Tape:
    """With `own`, the function is the kernel itself, and nothing in it counts as detached."""
    recorder = _Recorder(own, getattr(call, "submodules", {}))
    tape = recorder.tape
    with _plainly(device):
        inputs = tensors(case, device)
        for name, array in case.reals.items():
            tape.inputs[name] = variable(name, array, name in wanted)
            inputs[name] = inputs[name].requires_grad_(name in wanted).clone()  # it may be written
            recorder.memory.write(inputs[name], tape.inputs[name])
        with recorder:
            returned = call(inputs, case.settings)
        outputs = outputs_of(returned, is_real)
        if own and any(
            each.requires_grad for each in outputs
        ):  # the rest may be marked as having none
            outputs = [y for y in outputs if y.requires_grad or key_of(y) not in recorder.custom]
        tape.outputs = [recorder.step_of(each) for each in outputs]
    return tape


@cache
def _name(operation: Operation) -> str:
    name: str = operation.overloadpacket.__name__
    return name.removesuffix("_")


@cache
def _is_composite(operation: Operation) -> bool:
    key = torch._C.DispatchKey.CompositeImplicitAutograd
    name = operation.name()
    return bool(
        torch._C._dispatch_has_kernel(name)
        and torch._C._dispatch_has_kernel_for_dispatch_key(name, key)
    )


@cache
def _only_looks(operation: Operation) -> bool:
    """Whether it makes a view, which memory reads by itself."""
    return bool(operation.is_view or torch.Tag.inplace_view in operation.tags)


@cache
def _ignores_values(operation: Operation) -> bool:
    name = _name(operation)
    return name.endswith("_like") or name.startswith(("new_", "empty")) or name == "zero"


def _tensors_in(value: Any) -> list[Tensor]:
    return outputs_of(value, lambda each: isinstance(each, Tensor))


def _is_continuous(tensor: Tensor) -> bool:
    return tensor.is_floating_point() or tensor.is_complex()


class _Recorder(TorchDispatchMode):
    def __init__(self, own: bool, submodules: Mapping[int, str]) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self.own, self.submodules = own, submodules
        self.tape, self.memory = Tape({}, []), Memory(watched=own)
        self.decided: dict[int, tuple[Tensor, Decided]] = {}  # indices, by their storage
        self.custom: set[int] = set()  # the storages written in a custom function's forward pass
        self.opened: list[Operation] = []  # the operations whose insides are being recorded

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # or the first operation would import the compiler, which takes seconds

    def __torch_dispatch__(
        self, func: Operation, types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        kwargs = kwargs or {}
        if _is_composite(func):  # inside another operation, `to` and `reshape` arrive whole
            with self:
                return func.decompose(*args, **kwargs)
        if _only_looks(func):
            return func(*args, **kwargs)
        if func.namespace == "prims":  # a decomposition's; to call its absent kernel would crash
            raise Untraceable
        if func.namespace != "aten":
            return self._inside(func, args, kwargs)
        given = _tensors_in([args, [value for key, value in kwargs.items() if key != "out"]])
        draws = torch.Tag.nondeterministic_seeded in func.tags
        self.tape.random |= draws
        on_tape = any(_is_continuous(each) or self.memory.holds(each) for each in given)
        if _ignores_values(func) or (draws and _name(func) != "native_dropout") or not on_tape:
            return self._constant(func, args, kwargs, given)
        if self.opened:
            return self._recorded(func, args, kwargs, given)
        dtype = next((dtype_name(each.dtype) for each in given if is_real(each)), None)
        with written_at(self._origin(func), dtype):
            return self._recorded(func, args, kwargs, given)

    def _origin(self, func: Operation) -> Origin:
        module = ""
        if self.submodules:
            owners = (f.f_locals.get("self") for f in running() if f.f_code.co_name == "forward")
            module = next((self.submodules[id(m)] for m in owners if id(m) in self.submodules), "")
        frames = (Frame(f.f_code, f.f_lineno, f.f_lasti) for f in running())
        return origin_in(frames, _name(func).strip("_"), module)

    def _inside(self, func: Operation, args: Any, kwargs: Any) -> Any:
        """Another library's operation, whose backward rule may be the one under test."""
        device = next((each.device.type for each in _tensors_in(args)), "cpu")
        # A key that has no kernel of its own would end the process.
        key = resolve_key(func, getattr(torch._C.DispatchKey, device.upper()))
        with self._opening(func):
            return func._op_dk(key, *args, **kwargs)

    @contextmanager
    def _opening(self, func: Operation) -> Iterator[None]:
        self.opened.append(func)
        try:
            with self:
                yield
        finally:
            self.opened.pop()

    def _constant(self, func: Operation, args: Any, kwargs: Any, given: list[Tensor]) -> Any:
        returned = func(*args, **kwargs)
        for tensor in [] if _ignores_values(func) else given:
            self._escapes(tensor)
        for tensor in _tensors_in(returned):
            if "empty" in _name(func):
                tensor.zero_()
            self.memory.forget(tensor)
        return returned

    def _escapes(self, tensor: Tensor) -> None:
        """The function's course now depends on a mask's or an index's numbers."""
        if tensor.dtype == torch.bool and self.memory.holds(tensor):
            self.tape.decisions.append(self.memory.read(tensor))
        elif found := self.decided.pop(key_of(tensor), None):
            self.tape.decisions.append(found[1].tests())

    def step_of(self, tensor: Tensor) -> Step:
        step = self.memory.read(tensor)
        # PyTorch turns forward gradients off inside a custom function, where nothing requires any.
        followed = self.own or self.opened or not torch._C._is_fwd_grad_enabled()
        return step if followed or tensor.requires_grad else step.stopped()

    def _operand(self, name: str, value: Any) -> Any:
        if isinstance(value, list | tuple):
            return [self._operand(name, each) for each in value]
        if not isinstance(value, Tensor):
            return value
        if _is_continuous(value) or (name in TAKE_MASKS and self.memory.holds(value)):
            return self.step_of(value)
        self._escapes(value)
        return array_of(value)

    def _recorded(self, func: Operation, args: Any, kwargs: Any, given: list[Tensor]) -> Any:
        name, keys = _name(func), {key: value for key, value in kwargs.items() if key != "out"}
        operands = self._operand(name, args)
        if name == "_local_scalar_dense":
            return operands[0].value.item() if is_real(args[0]) else func(*args)
        named = {key: self._operand(name, value) for key, value in keys.items()}
        found = (
            None
            if any(each.is_complex() for each in given)
            else self._steps(func, args, keys, operands, named)
        )
        before = (
            tree_map_only(Tensor, Tensor.clone, args)
            if found is None and func._schema.is_mutable
            else args
        )
        returned = func(*args, **kwargs)
        results = _tensors_in(returned)
        if name == "native_dropout":
            found = [operands[0] * array_of(results[1]) / (1 - args[1] if args[2] else 1), None]
        for k, tensor in enumerate(results):
            if found is None or (found[k] is None and k == 0):
                self._keep(tensor, _opaque(func, before, keys, [operands, named], k, tensor))
            else:
                self._keep(tensor, found[k])
        return returned

    def _steps(self, func: Operation, args: Any, kwargs: Any, operands: Any, named: Any) -> Any:
        """One for each result, or None."""
        name, found = _name(func), None
        # A form that a rule here does not foresee is left to the next way, and at last to PyTorch.
        with suppress(Untraceable, TypeError, ValueError, IndexError, AttributeError, RuntimeError):
            if name in ("_to_copy", "copy", "fill"):
                found = _converted(name, args, kwargs, operands)
            elif name in MOVES:
                found = _moved(func, args, kwargs, operands)
            elif name in STEPS:
                found = STEPS[name](*operands, **named)
        if (
            found is None
            and (pure := _pure(func)) in decomposition_table
            and pure not in self.opened
        ):
            found = self._decomposed(pure, args, kwargs, operands)
        return (
            found
            if isinstance(found, list | tuple | None) and not isinstance(found, Decided)
            else [found]
        )

    def _decomposed(self, func: Operation, args: Any, kwargs: Any, operands: Any) -> Any:
        def copied(tensor: Tensor) -> Tensor:  # so that it keeps what was detached
            copy = tensor.clone()
            if _is_continuous(tensor):
                self.memory.write(copy, self.step_of(tensor))
            return copy

        args, kwargs = tree_map_only(Tensor, copied, (args, kwargs))
        with suppress(Untraceable, TypeError, RuntimeError):
            with self._opening(func):
                returned = decomposition_table[func](*args, **kwargs)
            if results := _tensors_in(returned):
                return [self._result(each) for each in results]
        return None

    def _result(self, tensor: Tensor) -> Any:
        if _is_continuous(tensor) or self.memory.holds(tensor):
            return self.memory.read(tensor)
        return self.decided.get(key_of(tensor), (None, Decided(F.zeros)))[1]

    def _keep(self, tensor: Tensor, found: Any) -> None:
        if isinstance(found, Decided) and found.step is not None:
            self.tape.decisions.append(found.tests())
            found = found.step
        if isinstance(found, Step) and (_is_continuous(tensor) or tensor.dtype == torch.bool):
            self.memory.write(tensor, found.expand(*as_real(tensor).shape))
            if found.role is Role.VARIES:
                self.tape.coarsest = coarser(self.tape.coarsest, dtype_name(tensor.dtype))
            if not torch._C._is_fwd_grad_enabled():
                self.custom.add(key_of(tensor))
            return
        self.memory.forget(tensor)
        if isinstance(found, Step):  # whole numbers, made from a mask
            self.tape.decisions.append(found)
        elif found is not None:
            self.decided[key_of(tensor)] = tensor, found


@cache
def _pure(func: Operation) -> Operation:
    """The same operation, but not in place."""
    packet = getattr(torch.ops.aten, _name(func), None)
    return getattr(packet, func._overloadname, None) if func._schema.is_mutable else func


def _converted(name: str, args: Any, kwargs: Any, operands: Any) -> Any:
    source, step = (args[0], operands[0]) if name == "_to_copy" else (args[1], operands[1])
    dtype = kwargs.get("dtype") or args[0].dtype
    if dtype.is_complex:
        raise Untraceable
    if not is_real(source):
        return lift(step)
    if not dtype.is_floating_point:
        return Decided(lambda: F.equality_tests(step, 0) if dtype == torch.bool else F.trunc(step))
    return F.stored_in(step, dtype_name(dtype)) if dtype.itemsize < source.dtype.itemsize else step


def _moved(func: Operation, args: Any, kwargs: Any, operands: Any) -> list[Step]:
    steps = outputs_of(operands, lambda each: isinstance(each, Step))
    starts = iter(np.cumsum([1, *(step.size for step in steps)]).tolist())

    def numbered(tensor: Tensor) -> Tensor:
        if not is_real(tensor):
            return tensor.cpu()
        return (
            torch.arange(tensor.numel(), dtype=torch.float64).add(next(starts)).view(tensor.shape)
        )

    moved = _tensors_in(func(*tree_map_only(Tensor, numbered, args), **kwargs))
    return [F.taken(steps, each.numpy().astype(int)) for each in moved]


def _opaque(
    func: Operation, args: Any, kwargs: Any, operands: Any, k: int, result: Tensor
) -> Step | None:
    """Its result k, with PyTorch's own derivative."""
    if not _is_continuous(result):
        return None
    steps = outputs_of(operands, lambda each: isinstance(each, Step))
    kept = tree_map_only(
        Tensor, lambda t: t.new_empty(0) if _is_continuous(t) else t.cpu().clone(), (args, kwargs)
    )

    def function(*reals: Tensor) -> Tensor:
        fresh = iter(reals)

        def wide(like: Tensor) -> Tensor:
            if not _is_continuous(like):
                return like
            copy = next(fresh).clone(memory_format=torch.contiguous_format)
            return torch.view_as_complex(copy) if like.is_complex() else copy

        wide_args, keys = tree_map_only(Tensor, wide, kept)
        keys = {key: _WIDER.get(value, value) for key, value in keys.items() if key != "device"}
        return as_real(_tensors_in(func(*wide_args, **keys))[k].resolve_conj())

    return apply("opaque", *steps, param=Opaque(_name(func), function, _run, _pullback))


_WIDER: dict[Any, torch.dtype] = {
    **dict.fromkeys([torch.float32, torch.float16, torch.bfloat16], torch.float64),
    torch.complex64: torch.complex128,
}


def _run(function: Callable[..., Tensor], *arrays: Array) -> Array:
    with _plainly("cpu"):
        return array_of(function(*map(torch.tensor, arrays)))


def _pullback(function: Callable[..., Tensor], i: int) -> Callable[..., Tensor]:
    def pullback(*reals: Tensor) -> Tensor:
        *args, g = reals
        y = function(*args[:i], x := args[i].requires_grad_(), *args[i + 1 :])
        if not y.requires_grad:
            return torch.zeros_like(x)
        return torch.autograd.grad(y, x, g, create_graph=True, materialize_grads=True)[0]

    return pullback
