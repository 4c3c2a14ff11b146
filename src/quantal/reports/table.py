"""Fits side by side, for a paper."""

import dataclasses
import html
import re
from collections.abc import Mapping

import pandas as pd

from quantal import text
from quantal.behaviour.model import as_model
from quantal.estimation.coordinates import parameters_of
from quantal.estimation.result import Fit

_WORDS = {
    "lam": "λ",
    "r": "relative risk aversion",
    "a": "absolute risk aversion",
    "tau": "mean level τ",
}
_PARTS = {
    "mean": "mean {}",
    "values": "{}, type {n}",
    "low": "lowest {}",
    "high": "highest {}",
    "shape": "gamma shape of {}",
    "scale": "gamma scale of {}",
    "mu": "μ of {}",
    "sigma": "σ of {}",
}
_GREEK = {
    "λ": r"$\lambda$",
    "τ": r"$\tau$",
    "μ": r"$\mu$",
    "σ": r"$\sigma$",
    "−": "$-$",
    "∞": r"$\infty$",
}
_MARKS = {"fixed": "fixed", "on the boundary": "boundary", "not identified": "not identified"}


def readable(name: str) -> str:
    """`role2.lam.values[0]` is `λ, type 1 (role 2)`."""
    if name.startswith("effects."):
        return f"effect of {name.removeprefix('effects.')} on log λ"
    found = re.fullmatch(r"(?:role(\d+)\.)?(.*?)(?:\.(\w+))?(?:\[(\d+)\])?", name, re.DOTALL)
    assert found is not None
    role, head, part, index = found.groups()
    word, number = _WORDS.get(head, head.replace("_", " ")), int(index or 0) + 1
    if part == "weights":
        word = f"share of type {number}" + f" in {word}" * (head != "lam")
    elif head == "weights" and index:
        word = f"share of level {index}"
    elif part in _PARTS:
        word = _PARTS[part].format(word, n=number)
    else:
        word += f" {part}" * bool(part) + f" {number}" * bool(index)
    return word + f" (role {role})" * bool(role)


def _per_payoff(fit: Fit) -> set[str]:
    """The parameters whose unit is the payoffs' inverse."""
    names = set()
    for each in parameters_of(as_model(fit.model)):
        if each.domain.kind in ("lam", "per_payoff"):
            names.update(each.names)
        if each.domain.kind in ("lam", "log_lam", "per_payoff"):
            names.add(f"{each.name.rpartition('.')[0]}.mean")
    return names


def _figure(value: float, digits: int) -> str:
    shown = "–" if pd.isna(value) else f"{value:#.{digits}g}".removesuffix(".")
    return shown.replace("inf", "∞").replace("-", "−")


@dataclasses.dataclass(frozen=True)
class Table(text.Printable):
    """Print it, or take it as Markdown, LaTeX or a DataFrame. A notebook renders it."""

    fits: Mapping[str, Fit]
    unit: str
    digits: int

    def _parameters(self) -> dict[str, dict[str, tuple[float, float, str]]]:
        """For each label, and then each fit: the estimate, its error and its note."""
        rows: dict[str, dict] = {}
        for title, fit in self.fits.items():
            with_unit = _per_payoff(fit)
            for name, *cell in fit.parameter_rows():
                label = readable(name) + f" (per {self.unit})" * (name in with_unit)
                rows.setdefault(label, {})[title] = tuple(cell)
        return rows

    def _facts(self) -> dict[str, list]:
        fits = list(self.fits.values())

        def unless_failed(name: str) -> list[float]:
            return [float("nan") if fit.failed else float(getattr(fit, name)) for fit in fits]

        facts: dict[str, list] = {
            "log-likelihood": unless_failed("loglik"),
            "AIC": unless_failed("aic"),
            "BIC": unless_failed("bic"),
            "parameters": [fit.num_parameters for fit in fits],
            "choices": [round(fit.num_choices, 2) for fit in fits],
            "subjects": [fit.num_subjects for fit in fits],
            "clusters": [fit.num_clusters or None for fit in fits],
            "games": [len({place.game for place in fit.places}) for fit in fits],
        }
        return {name: values for name, values in facts.items() if any(values)}

    def to_frame(self) -> pd.DataFrame:
        """The numbers: a column for each fit, and rows by name and `estimate` or `std_error`."""
        rows = {
            (label, kind): [cells[title][part] if title in cells else None for title in self.fits]
            for label, cells in self._parameters().items()
            for part, kind in enumerate(("estimate", "std_error"))
        } | {(name, ""): values for name, values in self._facts().items()}
        index = pd.MultiIndex.from_tuples(rows)
        return pd.DataFrame(list(rows.values()), index, list(self.fits), float)

    def _blocks(self) -> list[list[list[str]]]:
        """The header, the parameters and the facts, as rows of text."""
        body = []
        for label, cells in self._parameters().items():
            own = [cells.get(title) for title in self.fits]
            body.append([label, *(_figure(c[0], self.digits) if c else "" for c in own)])
            body.append(["", *(self._beneath(*c[1:]) if c else "" for c in own)])
        facts = [
            [
                name,
                *(
                    "–" if pd.isna(v) else f"{v:{',.2f' if row < 3 else ',.10g'}}".replace("-", "−")
                    for v in values
                ),
            ]
            for row, (name, values) in enumerate(self._facts().items())
        ]
        statuses = [fit.status.name.replace("_", " ") for fit in self.fits.values()]
        facts += [["status", *statuses]] * (set(statuses) != {"ok"})
        return [[["", *map(str, self.fits)]], body, facts]

    def _beneath(self, error: float, note: str) -> str:
        if not pd.isna(error):
            return f"({_figure(error, max(self.digits - 1, 2))})"
        return f"[{_MARKS.get(note, note.partition(',')[0])}]" if note else ""

    @property
    def note(self) -> str:
        """The footnote."""
        kinds = {fit.kind_of_errors for fit in self.fits.values()}
        pairs = [f"{title}: {fit.kind_of_errors}" for title, fit in self.fits.items()]
        how = re.sub(r" \(\d+\)$", "", kinds.pop()) if len(kinds) == 1 else "; ".join(pairs)
        origins = {
            f" λ is at {name} = {value:.12g}."
            for fit in self.fits.values()
            for name, value in as_model(fit.model).origins.items()
        }
        return (
            f"Standard errors in parentheses, {how}. BIC counts choices.{''.join(sorted(origins))}"
        )

    def __str__(self) -> str:
        (header,), body, facts = self._blocks()
        shown = text.table(header, [*body, [""] * len(header), *facts])
        return f"{shown}\n\n{text.printable(self.note)}"

    def to_markdown(self) -> str:
        """A pipe table."""

        def literal(cell: str) -> str:
            return re.sub(r"[\\`*_\[\]<>|$&~#!]", r"\\\g<0>", text.printable(cell))

        (header,), body, facts = self._blocks()
        lines = [f"| {' | '.join(map(literal, row))} |" for row in (header, *body, *facts)]
        lines.insert(1, "|:--" + "|--:" * len(self.fits) + "|")
        return "\n".join([*lines, "", literal(self.note)])

    def to_latex(self) -> str:
        """A `tabular` that needs no package."""

        def literal(cell: str) -> str:
            return text.latex(cell).translate(str.maketrans(_GREEK | {"–": "--"}))

        lines = [rf"\begin{{tabular}}{{l{'r' * len(self.fits)}}}", r"\hline"]
        for block in self._blocks():
            lines += [" & ".join(map(literal, row)) + r" \\" for row in block] + [r"\hline"]
        width = f"{len(self.fits) + 1}}}{{p{{0.8\\linewidth}}"
        note = rf"\multicolumn{{{width}}}{{\footnotesize {literal(self.note)}}} \\"
        return "\n".join([*lines, note, r"\end{tabular}"])

    def _repr_html_(self) -> str:
        def row(cells: list[str], tag: str) -> str:
            sides = ["left", *["right"] * len(self.fits)]
            pairs = zip(sides, map(html.escape, cells), strict=True)
            return "".join(
                f'<{tag} style="text-align: {side}">{cell}</{tag}>' for side, cell in pairs
            )

        (header,), *blocks = self._blocks()
        bodies = ["".join(f"<tr>{row(cells, 'td')}</tr>" for cells in block) for block in blocks]
        return (
            f'<table class="tex2jax_ignore"><thead><tr>{row(header, "th")}</tr></thead>'
            f"<tbody>{'</tbody><tbody>'.join(bodies)}</tbody></table><p>{html.escape(self.note)}</p>"
        )


def table(fits: Mapping[str, Fit] | Fit, unit: str = "payoff unit", digits: int = 3) -> Table:
    """Named fits side by side, with errors, sample sizes, log-likelihood, AIC and BIC.

    It prints, and has `to_markdown()`, `to_latex()` and `to_frame()`. `unit` is what payoffs are
    counted in, such as `"dollar"`, and `digits` are significant ones.
    """
    fits = {"estimate": fits} if isinstance(fits, Fit) else fits
    if (
        not isinstance(fits, Mapping)
        or not fits
        or not all(isinstance(f, Fit) for f in fits.values())
    ):
        raise TypeError("fits must map names to fits, as {'one λ': fit, 'two types': other}")
    return Table(dict(fits), unit, digits)
