"""An audit as one self-contained web page, fit to send to a co-author."""

import base64
import html
import io
import itertools
import os
import re
from collections.abc import Callable
from pathlib import Path

import pandas as pd
lazy from matplotlib.figure import Figure

from quantal import plot, text
from quantal.reports.methods import methods
from quantal.reports.table import table
from quantal.storage import write_atomically
from quantal.studies.findings import SINGLE, Audit

_STYLE = """
body { font: 16px/1.5 system-ui, sans-serif; max-width: 60rem; margin: 2rem auto; padding: 0 1rem }
.lead { font-size: 1.1rem; border-left: 4px solid #1f77b4; padding-left: 1rem }
table { border-collapse: collapse; font-variant-numeric: tabular-nums; font-size: .9rem }
th, td { padding: .1rem .7rem; text-align: left } thead, tbody { border-bottom: 1px solid #999 }
h2 { font-size: 1.2rem; margin-top: 2rem } img { max-width: 100% }
figure { margin: 1.5rem 0; overflow-x: auto } figcaption { color: #444; margin: .4rem 0 }
"""
# Past these, a figure with a row for each game is no use, and neither is a table that stays open.
_MOST_GAMES_DRAWN, _LONGEST_OPEN, _LONGEST_TABLE = 60, 40, 5000
_HEADINGS = {
    "lam": "λ",
    "std_error": "standard error",
    "loglik": "log-likelihood",
    "margin_95": "95% margin",
    "aic": "AIC",
    "bic": "BIC",
    "held_out": "left-out log-likelihood",
    "held_out_shares": "of left-out shares",
    "payoff_gap": "payoff gap",
    "error_rate": "error rate",
}


def _words(sentence: str) -> str:
    return html.escape(re.sub(r"\blam\b", "λ", sentence))


class _Page:
    def __init__(self) -> None:
        self.parts: list[str] = []
        self.figures, self.tables = itertools.count(1), itertools.count(1)

    def add(self, tag: str, sentence: str) -> None:
        self.parts.append(f"<{tag}>{_words(sentence)}</{tag}>")

    def figure(
        self, draw: Callable, size: tuple[float, float], caption: str, panels: int = 1
    ) -> None:
        figure, buffer = Figure(size, layout="constrained"), io.BytesIO()
        draw(figure.subplots(1, panels))
        figure.savefig(buffer, format="png", dpi=150)
        source = f"data:image/png;base64,{base64.b64encode(buffer.getvalue()).decode()}"
        self.parts.append(
            f'<figure><img alt="{_words(caption)}" width="{round(96 * size[0])}" src="{source}">'
            f"<figcaption><b>Figure {next(self.figures)}.</b> {_words(caption)}</figcaption>"
            "</figure>"
        )

    def table(self, body: pd.DataFrame | str, caption: str) -> None:
        if isinstance(body, pd.DataFrame):
            if not (rows := len(body)):
                return
            headings = _HEADINGS | {SINGLE: "one λ"}
            shown = (
                body.head(_LONGEST_TABLE)
                .rename(columns=headings)
                .replace({"model": {SINGLE: "one λ"}})
            )
            body = shown.to_html(index=False, border=0, na_rep="–", float_format=_number)
            if rows > _LONGEST_OPEN:
                body = (
                    f"<details><summary>{len(shown):,} of {rows:,} rows</summary>{body}</details>"
                )
        number = f"<b>Table {next(self.tables)}.</b>"
        self.parts.append(
            f"<figure><figcaption>{number} {_words(caption)}</figcaption>{body}</figure>"
        )


def _number(value: float) -> str:
    if abs(value) >= 100:
        return f"{value:,.{0 if value.is_integer() else 1}f}".replace("inf", "∞")
    return text.number(value, 3)


def _populations(page: _Page, audit: Audit, fits: dict) -> None:
    page.add("h2", "How λ is distributed, if people differ in it")
    if len(audit.means):
        page.figure(
            lambda ax: plot.distribution(
                {n: audit.fits[n] for n in audit.means.index}, audit.fits[SINGLE], ax, audit.unit
            ),
            (7.5, 4),
            "Fitted distributions of λ, which assume that people differ in nothing else. Dots mark "
            "their means, and the dotted line the single λ.",
        )
    page.table(
        audit.means.rename_axis("model").reset_index(),
        f"The mean λ per {audit.unit}, its 95% profile interval, and the single λ as its share.",
    )
    page.table(table(fits, audit.unit)._repr_html_(), "Every model's estimates.")
    page.table(
        audit.comparison.rename_axis("model").reset_index(),
        "The models beside the benchmarks. Lower AIC and BIC are better. The left-out "
        "log-likelihood scores each game under the fit to all the others: first by the model's "
        "own likelihood, which rewards persistence within subjects, and then by its predicted "
        "shares. Where subjects keep their types, the saturated model gives each subject its own "
        "frequencies. A fit whose status is infinite or unidentified is no evidence.",
    )


def _play(page: _Page, audit: Audit) -> None:
    play = audit.play()
    aic = audit.usable_comparison.aic
    columns = list(dict.fromkeys([SINGLE, *aic.nsmallest(1).index, "Nash limit"]))

    def draw(axes: list) -> None:
        for ax, name in zip(axes, columns, strict=True):
            plot.shares(play[name], play.observed, play["count"], ax)
            ax.set_title(name.replace("lam", "λ"), fontsize=10)

    page.add("h2", "Observed against predicted play")
    page.figure(
        draw,
        (3.2 * len(columns), 3.4),
        "Each action's observed share against its prediction, under one λ, under the model with "
        "the best AIC if that is another, and in the Nash limit. Larger dots have more choices.",
        len(columns),
    )
    shown = play[[*play.loc[:, :"observed"], *columns]].round(3)
    page.table(shown, "The same shares, action by action.")


def _games(page: _Page, audit: Audit) -> None:
    page.add("h2", "Does one λ carry across games?")
    if 1 < (count := len(audit.by_game)) <= _MOST_GAMES_DRAWN:
        page.figure(
            lambda ax: plot.games(audit, ax),
            (7.5, 1.3 + 0.25 * count),
            "One λ fitted to each game alone, with its 95% margin, beside the pooled estimate.",
        )
    page.table(audit.by_game, f"One λ for each game, per {audit.unit}.")
    page.table(
        audit.bounds,
        "95% bounds on every agent's λ in two-way choices, for so many equally weighted agents "
        "who differ in λ alone (Proposition 2 of Golman, 2011).",
    )


def write_report(audit: Audit, path: str | os.PathLike, title: str = "Audit of λ") -> None:
    """Write the finding, figures, tables and methods to one HTML file that needs no other."""
    page, headline = _Page(), audit.headline()
    page.parts.append(f'<p class="lead">{_words(" ".join(headline[:2]))}</p>')
    for line in headline[2:]:
        page.add("p", line)
    page.add("h2", "The sample and the tests")
    *details, sample = audit.findings()[len(headline) :]
    scale = (
        f"λ is per {audit.unit}: with logit, an action that pays 1/λ more is 2.7 times as likely."
    )
    page.parts += [
        "<ul>",
        *(f"<li>{_words(line)}</li>" for line in (sample, scale, *details)),
        "</ul>",
    ]
    _populations(page, audit, {name.replace("lam", "λ"): fit for name, fit in audit.fits.items()})
    _play(page, audit)
    _games(page, audit)
    paragraph, works = methods(audit)
    page.add("h2", "Methods")
    for line in (paragraph, *works):
        page.add("p", line)
    head = (
        '<!doctype html><html lang="en"><meta charset="utf-8">'
        '<meta name="viewport" content="width=device-width">'
        f"<title>{html.escape(title)}</title><style>{_STYLE}</style><h1>{html.escape(title)}</h1>"
    )
    write_atomically(Path(path), "\n".join([head, *page.parts, "</html>"]).encode())
