"""Small pieces of text, and fitting text to a console."""

import re
import textwrap
from collections.abc import Sequence
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from backcheck.impl.case import Case
    from backcheck.oracles.envelope import Part

WIDTH = 80
COMMAND = "$ "  # starts a line that is never broken, so that it can be pasted

_ASCII = str.maketrans(
    {"δ": "delta", "Σ": "sum", "∂": "d", "′": "'", "·": "*", "−": "-", "±": "+-", "α": "alpha"}
    | {"≤": "<=", "²": "^2", "½": "1/2"}
)


def plain(text: object) -> str:
    """A user's text on one line, with nothing in it that a terminal or XML would act on."""
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in str(text))


def count(n: int, noun: str) -> str:
    return f"{n:,} {noun}{'s' * (n != 1)}"


def listed(words: Sequence[str]) -> str:
    return " and ".join(filter(None, [", ".join(words[:-1]), words[-1]]))


def number(value: float, digits: int = 9) -> str:
    return f"{float(value) + 0.0:.{digits}g}"


def exact(value: float, dtype: str = "float64") -> str:
    """The shortest number that reads back as `value` in the dtype."""
    from backcheck.impl.dtypes import rounded

    shorter = (number(value, digits) for digits in range(1, 17))
    text = next(
        (each for each in shorter if rounded(float(each), dtype) == value), repr(float(value))
    )
    return number(float(text), 17) if "e+" in text and abs(value) < 1e6 else text


def table(rows: Sequence[Sequence[str]]) -> list[str]:
    widths = [max(map(len, column)) for column in zip(*rows)]
    return [f"  {'   '.join(map(str.ljust, row, widths))}".rstrip() for row in rows]


def entry(part: "Part", index: Sequence[int], case: "Case | None" = None) -> str:
    """Counted from 1. Given the case, a training step's entries are named as parameters."""
    names = {"weights": "dW", "biases": "db", "outputs": "output", "input_gradient": "dx"}
    name = names.get(part.field, part.field)
    name = name[1:] if part.layer and case and case.learning_rate else name
    place = f"[{','.join(str(i + 1) for i in index)}]" if len(index) else ""
    return name + f"[{part.layer}]" * bool(part.layer) + place


def network(case: "Case") -> str:
    sizes = case.sizes
    shape = "-".join(map(str, sizes if len(sizes) < 14 else [*sizes[:4], "...", *sizes[-2:]]))
    activations = (
        case.names[:-1]
        if len(case.layers) < 5 and len(set(case.names)) > 2
        else dict.fromkeys(case.names[:-1])
    )
    return f"{shape}, {'/'.join(activations)}, {case.loss}, {count(len(case.x), 'sample')}"


def outside(key: str, case: "Case") -> str:
    return f"outside the candidate's declared {key} ({network(case)}, {case.dtype})"


def fitted(lines: Sequence[str], encoding: str = "utf-8", width: int = WIDTH) -> str:
    """Wrapped, and spelt out in ASCII for a console that lacks the symbols."""
    text = "\n".join(lines)
    if not encoding.lower().startswith("utf"):
        text = text.translate(_ASCII).encode(encoding, "backslashreplace").decode(encoding)
    return "\n".join(piece for line in text.split("\n") for piece in _wrapped(line, width))


def _wrapped(line: str, width: int) -> list[str]:
    if len(line) <= width or line.lstrip().startswith(COMMAND):
        return [line]
    # A line of a table continues under its second column, and a quoted line under its bar.
    lead = re.match(r" *(\| |\S+(?: \S+)?  +)?", line)
    assert lead
    indent = (
        lead[0]
        if lead[1] == "| "
        else " " * min(lead.end() + 2 * (" = " in line and not lead[1]), width // 2)
    )
    return textwrap.wrap(
        line,
        width,
        subsequent_indent=indent,
        break_on_hyphens=False,
        break_long_words=lead[1] == "| ",
    )
