"""Recording a JAX function: its jaxpr is run on steps, with custom derivatives left out."""

import operator
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import AbstractContextManager, suppress
from functools import cache, lru_cache, partial
from itertools import pairwise
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend.core import ClosedJaxpr, Jaxpr, Literal

from backcheck.impl.dtypes import FORMATS, Array, to_bits
from backcheck.impl.operations.case import OperationCase
from backcheck.impl.result import Result
from backcheck.oracles.recorders.common import (
    Call,
    Frame,
    Untraceable,
    coarser,
    origin_in,
    outputs_of,
)
from backcheck.oracles.recorders.jax_steps import MOVES, STEPS
from backcheck.oracles.tape import functions as F
from backcheck.oracles.tape.functions import Decided
from backcheck.oracles.tape.opaque import Opaque
from backcheck.oracles.tape.step import (
    Origin,
    Role,
    Step,
    Tape,
    apply,
    constant,
    lift,
    variable,
    written_at,
)

# Each shape is compiled and then run a few times, so the compiler should be quick and not thorough.
QUICKLY = {"xla_backend_optimization_level": 0}

_CALLS = ("jit", "pjit", "closed_call", "core_call", "checkpoint", "remat2")
_CUSTOM = ("custom_jvp_call", "custom_vjp_call")
_FOREIGN = ("pure_callback", "io_callback", "ffi_call", "pallas_call")


def is_real(value: Any) -> bool:
    return hasattr(value, "dtype") and jnp.issubdtype(value.dtype, jnp.floating)


def wide_enough(*dtypes: str | None) -> AbstractContextManager[Any]:
    """Never less than the caller's own setting."""
    return jax.enable_x64(jax.config.jax_enable_x64 or "float64" in dtypes)  # type: ignore[attr-defined,no-any-return]


def arrays(case: OperationCase, dtype: str | None = None) -> dict[str, Array]:
    return {
        name: array.astype(jnp.dtype(dtype or case.dtype_of(name))) if name in case.reals else array
        for name, array in case.inputs.items()
    }


def flat(call: Call, names: Sequence[str], settings: Any) -> Callable[..., list[Any]]:
    return lambda *inputs: outputs_of(call(dict(zip(names, inputs)), dict(settings)), is_real)


def evaluate(call: Call, case: OperationCase, device: Any) -> list[Array]:
    """In float64."""
    with wide_enough("float64"):
        inputs = map(jnp.asarray, arrays(case, "float64").values())
        return list(map(np.asarray, flat(call, list(case.inputs), case.settings)(*inputs)))


def differentiate(
    call: Call, case: OperationCase, wanted: Sequence[str], device: Any, dtype: str | None
) -> Result:
    def both(inputs: dict[str, Any], upstream: list[Any]) -> Any:
        def forward(varied: dict[str, Any]) -> list[Any]:
            return flat(call, list(case.inputs), case.settings)(
                *map((inputs | varied).get, case.inputs)
            )

        outputs, backward = jax.vjp(forward, {name: inputs[name] for name in wanted})
        return outputs, backward([g.astype(y.dtype) for y, g in zip(outputs, upstream)])[0]

    with wide_enough(dtype, case.dtype):
        outputs, gradients = jax.jit(both, compiler_options=QUICKLY)(
            arrays(case, dtype), case.upstreams
        )
    return Result(outputs=outputs, gradients=gradients)


def own_rules(call: Call, case: OperationCase, wanted: Sequence[str], device: Any) -> set[Any]:
    """The backward rules in a function that are not JAX's."""

    def rules(jaxpr: Jaxpr) -> Iterator[str]:
        for equation in jaxpr.eqns:
            for inner in _jaxprs_in(equation):
                inner = getattr(inner, "jaxpr", inner)
                if (
                    equation.primitive.name in _CUSTOM
                    and "/jax/" not in inner.debug_info.func_src_info
                ):
                    yield inner.debug_info.func_src_info
                yield from rules(inner)

    return set(rules(_jaxpr_of(call, case).jaxpr))


def record(
    call: Call, case: OperationCase, wanted: Collection[str], device: Any, own: bool
) -> Tape:
    """With `own`, the function is the kernel itself, and no gradient in it counts as stopped."""
    try:
        closed = _jaxpr_of(call, case)
    except (jax.errors.JAXTypeError, jax.errors.JAXIndexError) as error:  # it looks at the values
        raise Untraceable(str(error).partition("\n")[0]) from None
    tape = Tape({name: variable(name, a, name in wanted) for name, a in case.reals.items()}, [])
    inputs = [tape.inputs.get(name) or lift(array) for name, array in case.inputs.items()]
    tape.outputs = _Interpreter(tape, own).run(closed, inputs)
    return tape


def _jaxpr_of(call: Call, case: OperationCase) -> ClosedJaxpr:
    inputs = tuple((name, a.shape, a.dtype) for name, a in arrays(case).items())
    with wide_enough(case.dtype, *case.dtypes.values()):
        settings: Any = tuple((key, type(value), value) for key, value in case.settings.items())
        return _traced(call, inputs, settings, jax.config.jax_enable_x64)  # type: ignore[attr-defined]


@lru_cache(maxsize=256)
def _traced(call: Call, inputs: Any, settings: Any, x64: bool) -> ClosedJaxpr:
    function = flat(call, [name for name, *_ in inputs], {key: value for key, _, value in settings})
    kinds = (np.broadcast_to(np.zeros((), dtype), shape) for _, shape, dtype in inputs)
    return jax.make_jaxpr(function)(*kinds)


@cache
def _is_number(dtype: Any) -> bool:
    """Whether a step can hold it. Unsigned numbers wrap round, and keys are no numbers at all."""
    return any(jnp.issubdtype(dtype, k) for k in (jnp.bool, jnp.floating, jnp.signedinteger))


def _held(value: Any, aval: Any) -> Any:
    """As a step if it can be. A complex number is two reals, along one more axis."""
    if jnp.issubdtype(aval.dtype, jnp.complexfloating):
        return constant(np.stack([np.real(value), np.imag(value)], -1))
    return constant(value) if _is_number(aval.dtype) else value


def _literal(literal: Literal) -> Any:
    """JAX has rounded a Python number to the dtype, and a kernel need not."""
    step, name = _held(literal.val, literal.aval), str(literal.aval.dtype)  # type: ignore[attr-defined]
    if name in FORMATS and (inexact := to_bits(step.value, 5) != step.value).any():
        spacing = FORMATS[name].u * np.maximum(abs(step.value), FORMATS[name].tiny)
        return constant(step.value, (0, np.where(inexact, spacing, 0)))
    return step


class _Interpreter:
    def __init__(self, tape: Tape, own: bool) -> None:
        self.tape, self.own = tape, own

    def run(self, closed: Any, inputs: Sequence[Any], outer: Origin | None = None) -> list[Any]:
        jaxpr = getattr(closed, "jaxpr", closed)
        values = dict(zip(jaxpr.invars, inputs))
        for name, value in zip(jaxpr.constvars, getattr(closed, "consts", ())):
            values[name] = _held(value, name.aval)

        def read(name: Any) -> Any:
            return _literal(name) if isinstance(name, Literal) else values[name]

        for equation in jaxpr.eqns:
            origin = _origin(equation, outer)
            dtype = next(
                (str(v.aval.dtype) for v in equation.outvars if str(v.aval.dtype) in FORMATS), None
            )
            with written_at(origin, dtype):
                results = self._results(equation, list(map(read, equation.invars)), origin)
            values.update(zip(equation.outvars, results))
            if dtype and any(getattr(each, "role", None) is Role.VARIES for each in results):
                self.tape.coarsest = coarser(self.tape.coarsest, dtype)
        return list(map(read, jaxpr.outvars))

    def _results(self, equation: Any, operands: list[Any], origin: Origin) -> list[Any]:
        name, p = equation.primitive.name, equation.params
        if name in (*_CALLS, *_CUSTOM):
            return self.run(p.get("jaxpr") or p["call_jaxpr"], operands, origin)
        if name == "cond":
            return self.run(p["branches"][int(self._escaped(operands[0]))], operands[1:], origin)
        if name in ("scan", "while"):
            return (self._scan if name == "scan" else self._while)(operands, origin, **p)
        if name == "custom_linear_solve":
            return self._solved(operands, origin, **p)
        if name == "stop_gradient":
            return operands if self.own else [operands[0].stopped()]
        if name in _FOREIGN:
            raise Untraceable(f"it uses {name}")
        if not equation.outvars:  # it prints
            return []
        kinds = [each.aval for each in (*equation.invars, *equation.outvars)]
        found = None
        if all(_is_number(kind.dtype) for kind in kinds):
            with suppress(Untraceable):
                found = self._by_rule(equation, operands)
        found = self._by_jax(equation, operands) if found is None else found
        found = [found] if isinstance(found, Step | Decided) else found
        return [self._kept(each, variable.aval) for each, variable in zip(found, equation.outvars)]

    def _by_rule(self, equation: Any, operands: list[Any]) -> Any:
        name = equation.primitive.name
        source = equation.invars[:1]
        result = equation.outvars[0].aval
        if name == "convert_element_type":
            [x], was = operands, source[0].aval
            if is_real(was) and not is_real(result):
                return (
                    Decided(lambda: F.equality_tests(x, 0), lift(x.value != 0))
                    if result.dtype == bool
                    else F.trunc(x)
                )
            if result.dtype == bool:
                return x if was.dtype == bool else lift(x.value != 0)
            return (
                F.stored_in(x, str(result.dtype))
                if is_real(was) and result.dtype.itemsize < was.dtype.itemsize
                else x
            )
        on_bits = name in F.LOGIC and result.dtype != bool
        if on_bits or (name == "div" and not is_real(result)) or name not in STEPS:
            return None
        return STEPS[name](*operands, **equation.params)

    def _kept(self, found: Any, aval: Any) -> Any:
        if isinstance(found, Decided):
            self.tape.decisions.append(found.tests())
            found = found.step
        if not isinstance(found, Step) or jnp.issubdtype(aval.dtype, jnp.inexact):
            return found
        if aval.dtype == bool and found.role is not Role.FIXED:
            return found.expand(*aval.shape)
        return constant(self._escaped(found)).expand(*aval.shape)

    def _escaped(self, step: Step) -> Array:
        """The function's course now depends on its numbers."""
        if step.role is not Role.FIXED:
            self.tape.decisions.append(step)
        return step.value

    def _by_jax(self, equation: Any, operands: list[Any]) -> list[Any]:
        kinds = [each.aval for each in equation.invars]
        continuous = [i for i, kind in enumerate(kinds) if jnp.issubdtype(kind.dtype, jnp.inexact)]
        steps = [operands[i] for i in continuous]
        others = [
            self._escaped(each).astype(kind.dtype)
            if isinstance(each, Step) and i not in continuous
            else each
            for i, (each, kind) in enumerate(zip(operands, kinds))
        ]
        if equation.primitive.name == "sort":
            self.tape.decisions += [
                F.order_tests(x, equation.params["dimension"]) for x in steps[:1]
            ]

        def result(k: int, aval: Any) -> Any:
            alone = len(steps) == len(operands)
            bound = _bound_alone(equation, k) if alone else partial(_result, equation, others, k)
            if steps and equation.primitive.name in MOVES:  # what it fills in is masked later
                return F.moved(steps, lambda *a: np.nan_to_num(_run(bound, *a)).astype(int))
            if equation.primitive.name == "scatter-add" and steps and is_real(aval):
                return _added(bound, *steps)
            if steps and jnp.issubdtype(aval.dtype, jnp.inexact):
                opaque = Opaque(equation.primitive.name, bound, _run, _pullback)
                return apply("opaque", *steps, param=opaque)
            with wide_enough("float64"):
                value = bound(*(step.value for step in steps))
            return constant(value) if _is_number(value.dtype) else value

        return [result(k, each.aval) for k, each in enumerate(equation.outvars)]

    def _solved(self, operands: list[Any], origin: Origin, **p: Any) -> list[Any]:
        """The solver may treat the matrix as a constant. Each refinement restores one order."""
        ends = np.cumsum([0, *p["const_lengths"]])
        of_matvec, _, of_solve, _ = (operands[a:b] for a, b in pairwise(ends))
        b = operands[ends[-1] :]

        def solve(right: list[Step]) -> list[Any]:
            return self.run(p["jaxprs"].solve, [*of_solve, *right], origin)

        found = solve(b)
        x = [each.stopped() for each in found[: len(b)]]
        for _ in range(2):
            product = self.run(p["jaxprs"].matvec, [*of_matvec, *x], origin)
            x = list(map(operator.add, x, solve(list(map(operator.sub, b, product)))))
        return [*x, *found[len(b) :]]

    def _scan(self, operands: list[Any], origin: Origin, *, jaxpr: Any, **p: Any) -> list[Any]:
        fixed, n = p["num_consts"], p["num_carry"]
        carried, rows = operands[fixed : fixed + n], {}
        for t in range(p["length"])[:: -1 if p["reverse"] else 1]:
            found = self.run(
                jaxpr, [*operands[:fixed], *carried, *(x[t] for x in operands[fixed + n :])], origin
            )
            carried, rows[t] = found[:n], found[n:]
        if not rows:
            return [*carried, *(F.zeros(0, *kind.shape) for kind in jaxpr.out_avals[n:])]
        return [*carried, *map(F.stack, zip(*(rows[t] for t in sorted(rows))))]

    def _while(self, operands: list[Any], origin: Origin, **p: Any) -> list[Any]:
        a, b = p["cond_nconsts"], p["cond_nconsts"] + p["body_nconsts"]
        carried = operands[b:]
        while self._escaped(self.run(p["cond_jaxpr"], [*operands[:a], *carried], origin)[0]):
            carried = self.run(p["body_jaxpr"], [*operands[a:b], *carried], origin)
        return carried


def _origin(equation: Any, outer: Origin | None) -> Origin:
    """JAX's own jitted functions keep the place of their first call, so the caller's is used."""
    traceback = equation.source_info.traceback
    places = zip(*traceback.raw_frames()) if traceback else ()
    frames = (Frame(code, traceback.code_addr2line(code, at), at) for code, at in places)
    found = origin_in(frames, equation.primitive.name)
    return outer._replace(call=found.call) if outer and not found.source else found


def _result(equation: Any, others: Sequence[Any], k: int, *reals: Any) -> Any:
    """An equation's result k. The `reals` take the places of its continuous operands."""
    given, fresh = list(others), iter(reals)
    for i, kind in enumerate(each.aval for each in equation.invars):
        if jnp.issubdtype(kind.dtype, jnp.inexact):
            x = next(fresh)
            given[i] = x if is_real(kind) else jax.lax.complex(x[..., 0], x[..., 1])
    found = _bind(equation, given) if reals else equation.primitive.bind(*given, **equation.params)
    y = found[k] if equation.primitive.multiple_results else found
    return jnp.stack([y.real, y.imag], -1) if jnp.iscomplexobj(y) else y


@lru_cache(maxsize=256)
def _bound_alone(equation: Any, k: int) -> Callable[..., Any]:
    """The same function for every case of a shape, so that its derivative is compiled once."""
    return partial(_result, equation, [None] * len(equation.invars), k)


def _bind(equation: Any, operands: list[Any]) -> Any:
    """In the operands' dtype, and not in the one that it was traced in."""
    name, p = equation.primitive.name, equation.params
    if name.startswith("scatter-"):
        keys = {key: value for key, value in p.items() if not key.startswith("update_")}
        return getattr(jax.lax, name.replace("-", "_"))(*operands, **keys)
    if _jaxprs_in(equation) and equation.invars[0].aval.dtype != float:
        raise Untraceable(f"it uses {name}")
    return equation.primitive.bind(*operands, **{key: _wider(value) for key, value in p.items()})


def _jaxprs_in(equation: Any) -> list[Any]:
    return outputs_of(list(equation.params.values()), lambda p: isinstance(p, ClosedJaxpr | Jaxpr))


def _added(scatter: Callable[..., Any], x: Step, new: Step) -> Step:
    """The gradient of the new entries tells where each goes. One that is dropped gets 0."""
    numbers = x.positions() + 1.0
    positions = _run(_pullback(scatter, 1), x.value, new.value, numbers).astype(int)
    return x + new.scatter(positions, (x.size + 1,))[1:].reshape(*x.shape)


def _wider(value: Any) -> Any:
    if isinstance(value, np.dtype) and jnp.issubdtype(value, jnp.inexact):
        return np.dtype(float if jnp.issubdtype(value, jnp.floating) else complex)
    return value


def _run(function: Callable[..., Any], *reals: Array) -> Array:
    with wide_enough("float64"):
        return np.asarray(function(*map(jnp.asarray, reals)), float)


@lru_cache(maxsize=256)
def _pullback(function: Callable[..., Any], i: int) -> Callable[..., Any]:
    def pullback(*reals: Any) -> Any:
        *args, g = reals
        return jax.vjp(lambda x: function(*args[:i], x, *args[i + 1 :]), args[i])[1](g)[0]

    return jax.jit(pullback)
