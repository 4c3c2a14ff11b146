"""What was read from an experiment's files, for the user to check."""

import dataclasses
from pathlib import Path
from typing import Any

import numpy as np

from quantal import text
from quantal.data.observations import Observations, count_distinct, game_names
from quantal.files.reading import Ignored
from quantal.games.form import Form


@dataclasses.dataclass(frozen=True)
class Contents(text.Printable):
    data: list[Observations]
    files: list[Path]
    ignored: list[Ignored]

    def games(self) -> list[dict[str, Any]]:
        """Each game's shape and sample. What the data do not name is `None`."""
        return [
            {
                "game": name,
                "shape": list(each.game.sizes),
                "choices": float(np.sum(np.hstack(each.profile))),
                "subjects": count_distinct([each], "subject"),
                "sessions": count_distinct([each], "session"),
                "exchange_rate": None if each.exchange_rate is None else float(each.exchange_rate),
            }
            for name, each in zip(game_names(self.data), self.data, strict=True)
        ]

    def __str__(self) -> str:
        games = self.games()
        rows = [
            [
                game["game"],
                _shape(each.game.form),
                *("-" if value is None else f"{value:,.10g}" for value in list(game.values())[2:]),
            ]
            for game, each in zip(games, self.data, strict=True)
        ]
        subjects = count_distinct(self.data, "subject")
        lines = [
            text.table(("game", "shape", "choices", "subjects", "sessions", "exchange rate"), rows),
            "",
            f"Choices: {text.sample(sum(game['choices'] for game in games), subjects, len(games))}",
        ]
        if columns := self.data[0].choices and self.data[0].choices.columns:
            lines.append(text.printable(f"Columns kept: {', '.join(columns)}"))
        lines.append("Ignored:" if self.ignored else "Nothing was ignored.")
        lines += [
            text.printable(f"  {', '.join(filter(None, (source, part)))}: {reason}")
            for source, part, reason in self.ignored
        ]
        return "\n".join(lines)


def _shape(form: Form) -> str:
    if form.told_by:
        noun = {"infoset": "information sets", "signal": "signals"}[form.told_by]
        return f"{' + '.join(str(len(sizes)) for sizes in form.points)} {noun}"
    return "×".join(map(str, form.sizes)) + " strategies, one population" * (len(form.sizes) == 1)
