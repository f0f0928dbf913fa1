"""Small pieces of text, and fitting text to a console."""

import re
import textwrap
from collections.abc import Sequence

from backcheck.impl.dtypes import rounded
from backcheck.impl.words import number

WIDTH = 80
COMMAND = "$ "  # starts a line that is never broken, so that it can be pasted

_ASCII = str.maketrans(
    {"δ": "delta", "Σ": "sum", "∂": "d", "′": "'", "·": "*", "−": "-", "±": "+-", "α": "alpha"}
    | {
        "×": "x",
        "≤": "<=",
        "²": "^2",
        "½": "1/2",
        "←": "<-",
        "√": "sqrt",
        "σ": "sigmoid",
        "λ": "lambda",
    }
)


def exact(value: float, dtype: str = "float64") -> str:
    """The shortest number that reads back as `value` in the dtype."""
    shorter = (number(value, digits) for digits in range(1, 17))
    text = next(
        (each for each in shorter if rounded(float(each), dtype) == value), repr(float(value))
    )
    return number(float(text), 17) if "e+" in text and abs(value) < 1e6 else text


def allowed(tolerance: float) -> str:
    """So small a tolerance comes from no rounding."""
    return "exact" if tolerance < 1e-130 else f"±{tolerance:.0e}"


def table(rows: Sequence[Sequence[str]]) -> list[str]:
    widths = [max(map(len, column)) for column in zip(*rows)]
    return [f"  {'   '.join(map(str.ljust, row, widths))}".rstrip() for row in rows]


def encoding_of(stream: object) -> str:
    """A stream that names none, such as a `StringIO`, takes any text."""
    return getattr(stream, "encoding", None) or "utf-8"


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
    indent = " " * min(lead.end(), width // 2)
    if lead[1] == "| ":
        indent = lead[0]
    elif " = " in line and not lead[1]:
        indent = " " * min(lead.end() + 2, width // 2)
    return textwrap.wrap(
        line,
        width,
        subsequent_indent=indent,
        break_on_hyphens=False,
        break_long_words=lead[1] == "| ",
    )
