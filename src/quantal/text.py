"""Plain text: tables, names, and results that print."""

import decimal
import difflib
import math
from collections.abc import Iterable, Sequence
from typing import Any

# How alike two names are, if one is a slip for the other: `counts` for `count`, but not `account`.
_SLIP = 0.85


_LATEX_ESCAPES = {c: f"\\{c}" for c in "&%$#_{}"} | {
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "\\": r"\textbackslash{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
}


class Printable:
    """A result that a notebook shows as it prints."""

    def _repr_mimebundle_(self, **_: Any) -> dict[str, str]:
        # IPython would take a subclass's `__repr__` before an inherited `_repr_pretty_`.
        return {"text/plain": str(self)}


def column_key(name: Any) -> str:
    """`Row Payoff` and `row-payoff` both name `row_payoff`."""
    return "_".join(str(name).lower().replace("-", " ").split())


def slip_for(name: str, names: Sequence[str]) -> str | None:
    """The one of `names` that `name` nearly is, without being it."""
    close = [] if name in names else difflib.get_close_matches(column_key(name), names, 1, _SLIP)
    return close[0] if close else None


def quotient(above: str, below: str) -> float:
    """A fraction whose terms may each be too large for a float; not finite if it has no value."""
    with decimal.localcontext(
        decimal.Context(60, None, decimal.MIN_EMIN, decimal.MAX_EMAX, traps=[])
    ):
        return float(decimal.Decimal(above) / decimal.Decimal(below))


def sample(choices: float, subjects: int | None, games: int) -> str:
    where = f"{choices:.10g} in {counted(games, 'game')}"
    return (
        f"{where}, subjects not named"
        if subjects is None
        else f"{where}, by {counted(subjects, 'subject')}"
    )


def briefly(value: Any) -> str:
    """A value for an error message: itself if it is short, and otherwise its type."""
    shown = repr(value)
    return shown if len(shown) < 60 and "\n" not in shown else f"this {type(value).__name__}"


def counted(count: Any, noun: str) -> str:
    return f"{count:,} {noun}" + ("" if count == 1 else "s")


def number(value: Any, digits: int = 6) -> str:
    """A number to so many significant digits; a dash stands for one that does not exist."""
    value = float(value)
    return "-" if math.isnan(value) else f"{value:.{digits}g}"


def table(header: Sequence[str], rows: Iterable[Sequence[Any]]) -> str:
    """Aligned columns. Anything but a string is formatted as a number."""
    cells = [list(header), *([_cell(value) for value in row] for row in rows)]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    return "\n".join("  ".join(map(str.ljust, row, widths, strict=True)).rstrip() for row in cells)


def printable(text: str) -> str:
    """`text` without control characters, which a terminal would obey."""
    return "".join(c if c.isprintable() else repr(c)[1:-1] for c in text)


def latex(text: str) -> str:
    """The braces keep a cell that starts with [ from being read as an argument of a line break."""
    return "{" + printable(text).translate(str.maketrans(_LATEX_ESCAPES)) + "}"


def _cell(value: Any) -> str:
    return printable(value) if isinstance(value, str) else number(value)


def json_ready(value: Any) -> Any:
    """Plain values for strict JSON, which has no NaN or infinity: those become null and "inf"."""
    if hasattr(value, "tolist"):
        value = value.tolist()
    if isinstance(value, dict):
        return {str(key): json_ready(each) for key, each in value.items()}
    if isinstance(value, list | tuple):
        return [json_ready(each) for each in value]
    if isinstance(value, float) and not math.isfinite(value):
        return None if math.isnan(value) else str(value)
    return value
