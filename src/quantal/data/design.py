"""An experiment before it is run: who plays which game, in which role, and how often."""

from collections.abc import Mapping, Sequence
from typing import Any

import jax
import numpy as np

from quantal.data.choices import Choices
from quantal.data.observations import Observations
from quantal.games.game import Game
from quantal.segments import firsts

MAX_ROWS = 100_000_000


def design(
    games: Game | Sequence[Game] | Mapping[str, Any],
    subjects: int,
    rounds: int = 1,
    *,
    sessions: int | None = None,
    treatments: Sequence[Any] | None = None,
    strategy_method: bool = False,
) -> list[Observations]:
    """An experiment to `simulate` or plan: every subject plays every game, always in one role.

    Subjects are shared out evenly among `sessions`, and among `treatments`, which take whole
    sessions. `games` may be a dict that gives each treatment its own. Signals are dealt in their
    prior proportions. Under the `strategy_method`, subjects answer at every decision point.
    """
    if isinstance(games, Mapping) and treatments is not None:
        raise ValueError("a dict of games names the treatments already")
    arms = list(games) if isinstance(games, Mapping) else treatments
    groups = sessions or len(arms or [0])
    if min(subjects, rounds, 1 if sessions is None else sessions) < 1:
        raise ValueError("subjects and rounds must be at least 1, and so must sessions")
    if not len(arms or [0]) <= groups <= subjects:
        raise ValueError("every treatment needs a session, and every session a subject")
    if subjects * rounds > MAX_ROWS:
        raise ValueError(f"subjects × rounds is over {MAX_ROWS:,}, which is the limit")
    group = np.arange(subjects) * groups // subjects
    people = {"subject": np.arange(subjects) + 1}
    people |= {"session": group + 1} if sessions else {}
    people |= {"treatment": np.array(arms)[group % len(arms)]} if arms else {}
    seat = np.arange(subjects) - np.searchsorted(group, group)
    data = []
    for arm, own in games.items() if isinstance(games, Mapping) else [(None, games)]:
        chosen = slice(None) if arm is None else people["treatment"] == arm
        columns = {name: values[chosen] for name, values in people.items()}
        for game in [own] if isinstance(own, Game) else own:
            rows = _rows(game, seat[chosen], columns, rounds, strategy_method)
            data.append(Observations.of(game, rows, strategy_method=strategy_method))
    return data


def _rows(
    game: Game, seat: np.ndarray, people: dict, rounds: int, strategy_method: bool
) -> Choices:
    if not isinstance(game, Game):
        raise TypeError(f"games must be games such as SymmetricGame(payoffs), not {game!r:.60}")
    roles = np.repeat(np.arange(len(game.sizes)), np.sign(game.sizes) * game.seats)
    person, round_ = np.divmod(np.arange(len(seat) * rounds), rounds)
    columns = {name: values[person] for name, values in people.items()} | {"round": round_ + 1}
    role = roles[seat % len(roles)][person]
    rows = Choices(role, 0 * role, np.ones(len(role)), columns, planned=True)
    starts = list(map(firsts, game.points))
    if strategy_method:
        rows = rows.take(np.repeat(np.arange(len(role)), np.take(list(map(len, starts)), role)))
        for each, own in enumerate(starts):
            rows.strategy[rows.role == each] = np.resize(own, np.sum(rows.role == each))
    elif game.form.told_by == "signal":
        with jax.ensure_compile_time_eval():
            rng, visits = np.random.default_rng(0), game.visits(tuple(map(np.zeros, game.sizes)))
        for each, own in enumerate(starts):
            count, shares = np.sum(role == each), np.asarray(visits[each])[own]
            dealt = np.searchsorted(shares.cumsum(), (rng.permutation(count) + 0.5) / count)
            rows.strategy[role == each] = own[np.minimum(dealt, len(own) - 1)]
    return rows
