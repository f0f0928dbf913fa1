"""The user's own activations and losses: formulas read as data, never run as Python.

A tree is a float, a variable's name, or a tuple of an operation and its arguments.
"""

import ast
import math
import operator
import re
import warnings
from collections.abc import Callable, Iterator, Mapping
from functools import lru_cache
from typing import Any

import numpy as np

from backcheck.impl.maths import FLOATS, Maths, Number
from backcheck.impl.reading.misuse import Misuse, brief, one_of, within
from backcheck.impl.table import ACTIVATIONS, LOSSES, Function

Tree = Any

MAX_LENGTH = 500
MAX_NESTING = 32
MAX_DEFINITIONS = 100

# The functions of one argument, each with its derivative.
DERIVATIVES = {
    "exp": "exp(z)",
    "expm1": "exp(z)",
    "log": "1 / z",
    "log1p": "1 / (1 + z)",
    "sqrt": "0.5 / sqrt(z)",
    "sin": "cos(z)",
    "cos": "-sin(z)",
    "atan": "1 / (1 + z**2)",
    "sinh": "cosh(z)",
    "cosh": "sinh(z)",
    "tanh": "1 - tanh(z)**2",
    "erf": "2 / sqrt(pi) * exp(-z**2)",
    "sigmoid": "sigmoid(z) * (1 - sigmoid(z))",
    "softplus": "sigmoid(z)",
}
_ARITY = dict.fromkeys([*DERIVATIVES, "abs"], 1) | {"min": 2, "max": 2, "where": 3}
_CONSTANTS = {"pi": math.pi, "e": math.e}
_SIGNS = {ast.Add: "add", ast.Sub: "sub", ast.Mult: "mul", ast.Div: "truediv", ast.Pow: "pow"}


def definitions(define: object) -> dict[str, str]:
    """Check the `define` of a declaration or a case."""
    if not isinstance(define, Mapping) or len(define) > MAX_DEFINITIONS:
        raise Misuse(f"define: expected at most {MAX_DEFINITIONS} names, each with its formula")
    for name, text in define.items():
        if not isinstance(name, str) or not re.fullmatch(r"[A-Za-z_][\w-]{0,63}", name, re.ASCII):
            raise Misuse(f"define: {brief(name)} is no name: use up to 64 letters, digits, _ or -")
        if name in ACTIVATIONS or name in LOSSES:
            raise Misuse(f"define: {name!r} is built in; give your own function another name")
        if not isinstance(text, str):
            raise Misuse(f"define.{name}: expected a formula as text, got {brief(text)}")
        with within(f"define.{name}"):
            _define(name, text)
    return dict(define)


def tables(define: Mapping[str, str]) -> tuple[dict[str, Function], dict[str, Function]]:
    """The activations and the losses, with the user's own among them."""
    if not define:
        return ACTIVATIONS, LOSSES
    activations, losses = dict(ACTIVATIONS), dict(LOSSES)
    for name, text in define.items():
        function, is_loss = _define(name, text)
        (losses if is_loss else activations)[name] = function
    return activations, losses


@lru_cache(maxsize=256)
def _define(name: str, text: str) -> tuple[Function, bool]:
    tree = parse(text)
    used = {node for node in _walk(tree) if isinstance(node, str)}
    if used not in ({"z"}, {"a"}, {"a", "y"}):
        raise Misuse("an activation is a formula in z, and a loss is one in a and y")
    names = ("z",) if "z" in used else ("a", "y")

    def rule(tree: Tree) -> Callable[..., Number]:
        # Adding 0 · z gives a constant branch the shape of the argument.
        return lambda m, *args: evaluate(tree, m, dict(zip(names, args))) + 0 * args[0]

    tests = [rule(node[1]) for node in _walk(tree) if _is(node, "if")]
    kinks = (lambda *args: [test(*args) for test in tests]) if tests else None
    return Function(
        name, rule(tree), rule(_derive(tree, names[0])), kinks=kinks, formula=True
    ), "a" in used


def parse(text: str) -> Tree:
    if len(text) > MAX_LENGTH:
        raise Misuse(f"the formula is longer than {MAX_LENGTH} characters")
    if "#" in text:
        raise Misuse("a formula has no comments")
    try:
        with warnings.catch_warnings(action="ignore"):
            syntax = ast.parse(" ".join(text.split()), mode="eval")
    except (SyntaxError, ValueError, MemoryError, RecursionError) as error:
        raise Misuse(f"cannot read {brief(text)}: {getattr(error, 'msg', error)}") from None
    tree = _tree(syntax.body, MAX_NESTING)
    # abs, min and max each repeat their arguments, so nesting them doubles the work each time.
    if any(count > 2 * MAX_LENGTH for count, _ in enumerate(_walk(tree))):
        raise Misuse("the formula nests too many of abs, min, max and where")
    return tree


def _tree(node: ast.expr, room: int) -> Tree:
    if room == 0:
        raise Misuse(f"the formula nests deeper than {MAX_NESTING} operations")

    def inner(node: ast.expr) -> Tree:
        return _tree(node, room - 1)

    match node:
        case ast.Constant(int() | float() as value) if not isinstance(value, bool):
            return _finite(value)
        case ast.Name(name):
            return _CONSTANTS.get(name) or one_of(name, ["z", "a", "y", *_CONSTANTS], "variable")
        case ast.UnaryOp(ast.UAdd(), operand):
            return inner(operand)
        case ast.UnaryOp(ast.USub(), operand):
            return _apply("neg", inner(operand))
        case ast.BinOp(left, sign, right) if type(sign) in _SIGNS:
            return _apply(_SIGNS[type(sign)], inner(left), inner(right))
        case ast.BinOp(op=ast.BitXor()):
            raise Misuse("write a power with **, not ^")
        case ast.Call(ast.Name("where"), [ast.Compare(left, [sign], [right]), yes, no], []):
            return _where(inner(left), sign, inner(right), inner(yes), inner(no))
        case ast.Call(ast.Attribute(attr=name)) if name in _ARITY:
            raise Misuse(f"write {name} alone, without a module in front")
        case ast.Call(ast.Name("where")) | ast.IfExp() | ast.Compare():
            raise Misuse("where takes one comparison and two values: where(z > 0, z, 0)")
        case ast.Call(ast.Name(name), arguments, []):
            if len(arguments) != _ARITY[one_of(name, _ARITY, "function")]:
                raise Misuse(f"{name} takes {_ARITY[name]} argument(s)")
            return _call(name, *map(inner, arguments))
    raise Misuse(f"{type(node).__name__} at column {node.col_offset + 1} is no part of a formula")


def _where(left: Tree, sign: ast.cmpop, right: Tree, yes: Tree, no: Tree) -> Tree:
    match sign:
        case ast.Gt():
            return "if", _apply("sub", left, right), yes, no
        case ast.Lt():
            return "if", _apply("sub", right, left), yes, no
        case ast.GtE():
            return "if", _apply("sub", right, left), no, yes
        case ast.LtE():
            return "if", _apply("sub", left, right), no, yes
    raise Misuse("where compares with <, <=, > or >=")


def _call(name: str, a: Tree, b: Tree = None) -> Tree:
    if name == "abs":
        return _apply("if", a, a, _apply("neg", a))
    if name in ("min", "max"):
        return _apply("if", _apply("sub", a, b), *((a, b) if name == "max" else (b, a)))
    return _apply(name, a)


def _apply(name: str, *arguments: Tree) -> Tree:
    if all(isinstance(argument, float) for argument in arguments):
        with np.errstate(all="ignore"):
            return _finite(evaluate((name, *arguments), FLOATS, {}))
    if name == "pow" and not isinstance(arguments[1], float):
        return "exp", ("mul", arguments[1], _apply("log", arguments[0]))
    return name, *arguments


def _finite(value: float) -> float:
    if not abs(float(min(value, 2**1023))) < 1e300:
        raise Misuse("a constant in the formula is not a finite number")
    return float(value)


def _is(tree: Tree, name: str) -> bool:
    return isinstance(tree, tuple) and tree[0] == name


def _walk(tree: Tree) -> Iterator[Tree]:
    yield tree
    if isinstance(tree, tuple):
        for argument in tree[1:]:
            yield from _walk(argument)


def evaluate(tree: Tree, m: Maths, values: dict[str, Number]) -> Number:
    match tree:
        case float():
            return m.number(tree)
        case str():
            return values[tree]
        case ("if", test, yes, no):
            # An undefined branch that is not taken must not poison automatic differentiation.
            t = evaluate(test, m, values)
            taken = {name: m.if_positive(t, v, m.constant(v)) for name, v in values.items()}
            other = {name: m.if_positive(t, m.constant(v), v) for name, v in values.items()}
            return m.if_positive(t, evaluate(yes, m, taken), evaluate(no, m, other))
        case ("pow", base, power):
            return evaluate(base, m, values) ** (int(power) if power in range(-64, 65) else power)
    name, arguments = tree[0], [evaluate(argument, m, values) for argument in tree[1:]]
    if name in ACTIVATIONS:
        return m.activation(ACTIVATIONS[name], *arguments)
    if name.removesuffix("′") in ACTIVATIONS:
        return m.slope(ACTIVATIONS[name[:-1]], *arguments)
    if name == "erf":
        return 1 - m.erfc(*arguments)
    return getattr(m if name in DERIVATIVES else operator, name)(*arguments)


def _derive(tree: Tree, x: str) -> Tree:
    if not any(node == x for node in _walk(tree)):
        return 0.0
    match tree:
        case str():
            return 1.0
        case ("if", test, yes, no):
            return "if", test, _derive(yes, x), _derive(no, x)
        case ("add" | "sub" | "neg" as name, *terms):
            return name, *(_derive(term, x) for term in terms)
        case ("mul", a, b):
            return "add", _times(_derive(a, x), b), _times(_derive(b, x), a)
        case ("truediv", a, b):
            return "truediv", ("sub", _derive(a, x), _times(_derive(b, x), tree)), b
        case ("pow", a, power):
            return _times(_derive(a, x), _times(power, ("pow", a, power - 1)))
    name, argument = tree
    if name in ACTIVATIONS:
        return _times(_derive(argument, x), (f"{name}′", argument))
    return _times(_derive(argument, x), _substitute(parse(DERIVATIVES[name]), argument))


def _times(factor: Tree, tree: Tree) -> Tree:
    return 0.0 if factor == 0 else tree if factor == 1 else ("mul", factor, tree)


def _substitute(tree: Tree, z: Tree) -> Tree:
    if isinstance(tree, tuple):
        return tree[0], *(_substitute(argument, z) for argument in tree[1:])
    return z if tree == "z" else tree
