"""Published experiments that come with the package, as payoffs and totals."""

import json
from importlib import resources

from quantal.data.observations import Observations
from quantal.files.named_games import named_game
from quantal.games.game import Game
from quantal.games.tables import NormalFormGame, SymmetricGame


def _catalogue() -> dict:
    return json.loads(resources.files("quantal.files").joinpath("datasets.json").read_text("utf-8"))


def sources() -> dict[str, str]:
    """Each bundled experiment's name, and where its numbers come from."""
    return {name: entry["source"] for name, entry in _catalogue().items()}


def load(name: str) -> list[Observations]:
    """The games and total choices of a bundled experiment."""
    catalogue = _catalogue()
    if name not in catalogue:
        raise ValueError(f"{name!r} is not a bundled experiment; there are {', '.join(catalogue)}")
    data = []
    for title, entry in catalogue[name]["games"].items():
        payoffs, strategies = entry.get("payoffs"), entry.get("strategies")
        game: Game
        if "kind" in entry:
            game = named_game(entry["kind"], entry["params"], title)
        elif len(payoffs) == 1:
            game = SymmetricGame(payoffs[0], strategies=strategies[0], title=title)
        else:
            game = NormalFormGame(
                *payoffs, strategies=strategies, players=["row", "col"], title=title
            )
        data.append(Observations(game, game.from_profile(entry["counts"])))
    return data
