"""The smallest failing cases, one readable file each, in a folder for each candidate."""

import hashlib
import json
import re
from pathlib import Path
from typing import Any

from backcheck.files.writing import write
from backcheck.impl.network.case import Case
from backcheck.impl.reading.documents import PathName
from backcheck.impl.reading.misuse import Misuse


class Corpus:
    def __init__(self, root: PathName | None, candidate: str) -> None:
        name = re.sub(r"[^\w.-]+", "-", candidate)[:60].strip(".-") or "candidate"
        self.folder = None if root is None else Path(root, name)

    def cases(self) -> list[tuple[Path, Case]]:
        """A damaged file is misuse: to pass over it would let its bug come back unseen."""
        try:
            paths = sorted(self.folder.iterdir()) if self.folder else []
        except (FileNotFoundError, NotADirectoryError):
            return []
        except OSError as error:
            raise Misuse(f"cannot read {self.folder}: {error.strerror}") from None
        # Hidden files are drafts, or what macOS adds to a copied folder.
        return [
            (p, Case.load(p)) for p in paths if p.suffix == ".json" and not p.name.startswith(".")
        ]

    def save(self, case: Any) -> str | None:
        """The content gives the name, so parallel runs either write the same file or two."""
        if self.folder is None:
            return None
        text = readable(case.to_dict()) + "\n"
        path = self.folder / f"{hashlib.sha256(text.encode()).hexdigest()[:12]}.json"
        write(path, text)
        return str(path)


def readable(value: Any, indent: str = "") -> str:
    """JSON with each row of numbers on one line."""
    inner = indent + "  "
    if isinstance(value, dict) and value:
        lines = [f"{json.dumps(key)}: {readable(each, inner)}" for key, each in value.items()]
        ends = "{}"
    elif isinstance(value, list) and value and isinstance(value[0], list | dict):
        lines, ends = [readable(each, inner) for each in value], "[]"
    else:
        return json.dumps(value)
    return f"{ends[0]}\n{inner}" + f",\n{inner}".join(lines) + f"\n{indent}{ends[1]}"
