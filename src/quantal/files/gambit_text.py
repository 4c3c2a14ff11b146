"""The tokens, numbers and strings that Gambit's formats share."""

import math
import re
import unicodedata
from decimal import Decimal
from pathlib import Path
from typing import Any

import numpy as np

from quantal.storage import read_text
from quantal.text import quotient

STRING = r'"(?:\\[\\"]|[^"])*+"'
_TOKEN = re.compile(rf'\s*({STRING}|[{{}}]|[^\s{{}}"]+)')
_NUMBER = re.compile(r"[-+]?(\d+/\d+|(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?)", re.ASCII)


class Reader:
    def __init__(self, text: str, source: str):
        self.text, self.source, self.position = text, source, 0

    def error(self, cause: str, position: int | None = None) -> ValueError:
        line = self.text.count("\n", 0, self.position if position is None else position) + 1
        return ValueError(f"{self.source}, line {line}: {cause}")

    def peek(self) -> str:
        match = _TOKEN.match(self.text, self.position)
        return match[1] if match else ""

    def take(self, pattern: str, wanted: str) -> str:
        match = _TOKEN.match(self.text, self.position)
        if not match or not re.fullmatch(pattern, match[1], re.DOTALL | re.IGNORECASE | re.ASCII):
            rest = self.text[self.position : self.position + 200].strip()
            raise self.error(
                f"expected {wanted}, but found {repr(rest[:20]) if rest else 'the end'}",
                match and match.start(1),
            )
        self.position = match.end()
        return match[1]

    def string(self) -> str:
        return re.sub(r'\\([\\"])', r"\1", self.take('".*', "a quoted name")[1:-1])

    def braced(self, item: Any) -> list:
        self.take("{", "'{'")
        items = []
        while self.peek() != "}":
            items.append(item())
        self.take("}", "'}'")
        return items

    def numbers(self, text: str, count: int, what: str) -> np.ndarray:
        """`text` is the rest of the file, or taken from it."""
        tokens = text.replace(",", " ").split()
        if len(tokens) != count:
            raise self.error(f"expected {count:,} {what}, but found {len(tokens):,}")
        try:
            if (
                "_" not in text
                and text.isascii()
                and np.isfinite(values := np.array(tokens, float)).all()
            ):
                return values
        except ValueError:
            pass
        return np.array([self.number(token) for token in tokens])

    def number(self, token: str) -> float:
        above, _, below = token.partition("/")
        value = quotient(above, below or "1") if _NUMBER.fullmatch(token) else math.nan
        if not math.isfinite(value):
            raise self.error(
                f"{token[:30]!r} is not a finite number", self.text.find(token, self.position)
            )
        return value


def is_gambits(path: Path, encoding: str) -> bool:
    """By its name or, whatever that is, by its first words."""
    opening = re.match(r'\s*(NFG\s+1|EFG\s+2)\s+[RD]\s*"', read_text(path, encoding, 1000), re.I)
    return path.suffix.lower() in (".nfg", ".efg") or bool(opening)


def quoted(text: str) -> str:
    return '"' + re.sub(r'[\\"]', r"\\\g<0>", text) + '"'


def label(text: str) -> str:
    has_control_character = any(unicodedata.category(c) in ("Cc", "Cs") for c in text)
    if has_control_character or not re.fullmatch(r"(\S+(\s\S+)*)?", text):
        raise ValueError(
            f"Gambit cannot read the label {text!r}: it takes no control characters, and only "
            "single spaces inside"
        )
    return quoted(text)


def decimal(value: float) -> str:
    text = repr(value)
    return format(Decimal(text), "f") if "e" in text else text.removesuffix(".0")
