"""The standard games of the laboratory, by their parameters.

The numbers in a game's `params` can be traced, swept, and estimated with `GameParams`. Those that
set its shape, such as `players` or `highest`, cannot. Defaults are those of the bundled
experiments, where there is one. Prizes, benefits, piles and the costs of effort cannot be negative.
"""

from collections.abc import Callable, Mapping
from typing import Any

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from quantal.games.auction import Auction
from quantal.games.formula import Lottery
from quantal.games.game import Game
from quantal.games.group import GroupGame
from quantal.games.teams import NPlayerGame, tabulate
from quantal.games.tree import TreeGame
from quantal.games.tree_nodes import Move
from quantal.games.tree_shape import MAX_NODES
from quantal.parameters import NONNEGATIVE, checked, replaced

Params = dict[str, Array]


def _grid(lowest: float, highest: float, step: float) -> np.ndarray:
    steps = (highest - lowest) / step if step > 0 else -1
    if not 0 <= steps < Game.most_actions or abs(steps - round(steps)) > 1e-9:
        raise ValueError(
            f"{lowest:g} to {highest:g} must be a whole number of steps of {step:g}, "
            f"and at most {Game.most_actions:,}"
        )
    return np.linspace(lowest, highest, round(steps) + 1)


def _set_params[G: Game](game: G, nonnegative: Mapping[str, Any], **signed: Any) -> G:
    """Return `game` with these parameters, of which only the `signed` ones may be negative."""
    params = {name: checked(value, name, NONNEGATIVE) for name, value in nonnegative.items()}
    params |= {name: checked(value, name) for name, value in signed.items()}
    return replaced(game, params=params, nonnegative_params=tuple(nonnegative))


def _set_formula[G: Game](game: G, formula: Callable) -> G:
    return replaced(game, table=None, formula=formula)


def _travelers(own: Array, other: Array, params: Params) -> Array:
    return jnp.minimum(own, other) + params["reward"] * jnp.sign(other - own)


def travelers_dilemma(
    reward: Any = 5, lowest: float = 180, highest: float = 300, step: float = 1
) -> GroupGame:
    """Both get the lower claim, and whoever claimed more pays the other `reward`."""
    game = GroupGame(_travelers, _grid(lowest, highest, step), 2, "min")
    return _set_params(game, {"reward": reward})


def _minimum_effort(own: Array, others: Array, params: Params) -> Array:
    return params["benefit"] * jnp.minimum(own, others) - params["cost"] * own + params["base"]


def minimum_effort(
    cost: Any = 0.1,
    players: int = 2,
    lowest: float = 110,
    highest: float = 170,
    step: float = 1,
    benefit: Any = 1,
    base: Any = 0,
) -> GroupGame:
    """`base + benefit × the lowest effort − cost × one's own`."""
    game = GroupGame(_minimum_effort, _grid(lowest, highest, step), players, "min")
    return _set_params(game, {"cost": cost, "benefit": benefit}, base=base)


def _median_effort(own: Array, median: Array, params: Params) -> Array:
    return params["benefit"] * median - params["cost"] * (median - own) ** 2 + params["base"]


def median_effort(
    cost: Any = 0.05,
    players: int = 9,
    lowest: float = 1,
    highest: float = 7,
    step: float = 1,
    benefit: Any = 0.1,
    base: Any = 0.6,
) -> GroupGame:
    """`base + benefit × M − cost × (M − own)²`, for the median M of an odd number of players."""
    game = GroupGame(_median_effort, _grid(lowest, highest, step), players, "group median")
    return _set_params(game, {"cost": cost, "benefit": benefit}, base=base)


def _volunteers(own: Array, others: Array, params: Params) -> Array:
    paid = jnp.where((own > 0) | (others > 0), params["benefit"], params["loss"])
    return paid - params["cost"] * own


def volunteers_dilemma(
    players: int = 2, benefit: Any = 1, cost: Any = 0.2, loss: Any = 0.2
) -> GroupGame:
    """All get `benefit` if anyone pays `cost`, and else `loss`."""
    game = GroupGame(_volunteers, [0, 1], players, "max")
    # A negative cost is a subject's pleasure in volunteering.
    game = _set_params(game, {"benefit": benefit}, cost=cost, loss=loss)
    return game.with_labels(game.names._replace(strategies=(("abstain", "volunteer"),)))


def _basic(own: Array, other: Array, params: Params) -> Array:
    return own + params["bonus"] * (own == other - 1)


def _cycle(own: Array, other: Array, params: Params) -> Array:
    return _basic(own, other, params) + params["bonus"] * ((own == 20) & (other == 11))


def _costless(own: Array, other: Array, params: Params) -> Array:
    return _basic(own, other, params) + jnp.where(own < 20, 17 - own, 0)


def eleven_twenty(bonus: Any = 20, version: str = "basic") -> GroupGame:
    """One gets one's request, and `bonus` for asking one less than the other.

    In the `"cycle"` version 20 also wins against 11. In the `"costless"` one, any request below 20
    pays 17.
    """
    versions = {"basic": _basic, "cycle": _cycle, "costless": _costless}
    if version not in versions:
        raise ValueError(f"version must be one of {', '.join(versions)}, not {version!r}")
    return _set_params(GroupGame(versions[version], range(11, 21), 2, "min"), {"bonus": bonus})


def _contest(own: Array, others: Array, params: Params) -> Lottery:
    # The table has a column for each sum, whose number tells how many players there are.
    rival_count = (others.shape[1] - 1) // max(len(own) - 1, 1)
    total = own + others
    share = jnp.where(total > 0, own / jnp.where(total > 0, total, 1), 1 / (rival_count + 1))
    kept = params["endowment"] - own
    return Lottery(kept + params["prize"], kept, share)


def _shared_contest(own: Array, others: Array, params: Params) -> Array:
    lottery = _contest(own, others, params)
    return lottery.lost + params["prize"] * lottery.probability


def tullock_contest(
    prize: Any = 80,
    players: int = 4,
    highest: float = 80,
    step: float = 1,
    endowment: Any = 0,
    shared: bool = False,
) -> GroupGame:
    """Each wins `prize` with a probability in proportion to its spending; evenly if none spends.

    If the prize is `shared`, each gets that proportion of it for certain.
    """
    formula: Callable = _shared_contest if shared else _contest
    game = GroupGame(formula, _grid(0, highest, step), players, "sum")
    return _set_params(game, {"prize": prize, "endowment": endowment})


def _compute_win_probabilities(others: tuple) -> tuple:
    """Return, for each team, its probability of winning if a member votes and if it abstains."""
    own_vote = np.array([1, 0])
    lead = others[0][0] - others[1][0]
    return tuple((1 + jnp.sign(sign * lead + own_vote)) / 2 for sign in (1, -1))


def _turnout(game: NPlayerGame, params: Params) -> tuple[Lottery, ...]:
    lotteries = []
    for probability in tabulate(_compute_win_probabilities, game.seats, game.sizes):
        lost = jnp.zeros_like(probability).at[0].set(-params["cost"])
        lotteries.append(Lottery(lost + params["benefit"], lost, probability))
    return tuple(lotteries)


def _shared_turnout(game: NPlayerGame, params: Params) -> tuple[Array, ...]:
    return tuple(
        team.lost + params["benefit"] * team.probability for team in _turnout(game, params)
    )


def turnout(
    minority: int = 3, majority: int = 6, cost: Any = 0.1, benefit: Any = 1, shared: bool = False
) -> NPlayerGame:
    """A vote costs `cost`, and each member of the team with more votes gets `benefit`.

    A coin decides a tie. If the benefit is `shared`, a tie pays everyone half of it instead.
    """
    game = NPlayerGame(
        lambda others: others,
        (minority, majority),
        2,
        strategies=[("vote", "abstain")] * 2,
        players=("minority", "majority"),
    )
    game = _set_formula(game, _shared_turnout if shared else _turnout)
    # A negative cost is a subject's sense of duty.
    return _set_params(game, {"benefit": benefit}, cost=cost)


def _centipede(tree: TreeGame, params: Params) -> Array:
    turns = np.arange(len(tree.tables.leaves))[:, None]
    piles = jnp.where(turns % 2 == np.arange(2)[None], params["large"], params["small"])
    return piles * params["growth"] ** turns


def centipede(moves: int = 4, large: Any = 0.4, small: Any = 0.1, growth: Any = 2) -> TreeGame:
    """Take the large pile, or pass and see both grow."""
    if not 2 <= moves < MAX_NODES:
        raise ValueError(f"moves must be from 2 to {TreeGame.most_actions // 2:,}, not {moves}")
    node: Any = (0, 0)
    for move in reversed(range(moves)):
        node = Move(move % 2 + 1, {"take": (0, 0), "pass": node})
    tree = _set_formula(TreeGame(node), _centipede)
    return _set_params(tree, {"large": large, "small": small, "growth": growth})


def _ultimatum(tree: TreeGame, params: Params) -> Array:
    given = params["pie"] * np.linspace(0, 1, tree.sizes[0])
    accepted = jnp.stack([params["pie"] - given, given], 1)
    refused = jnp.stack([params["proposer_outside"], params["responder_outside"]])
    return jnp.stack([accepted, jnp.broadcast_to(refused, accepted.shape)], 1).reshape(-1, 2)


def ultimatum(
    pie: Any = 10, steps: int = 10, proposer_outside: Any = 0, responder_outside: Any = 0
) -> TreeGame:
    """An offer of 0 to `steps` parts of `pie`. If it is rejected, each gets its outside option."""
    answers = {"accept": (0, 0), "reject": (0, 0)}
    offers = {int(n): Move("responder", answers, int(n)) for n in _grid(0, steps, 1)}
    tree = TreeGame(Move("proposer", offers))
    outside = {"proposer_outside": proposer_outside, "responder_outside": responder_outside}
    return _set_params(_set_formula(tree, _ultimatum), {"pie": pie}, **outside)


def auction(
    players: int = 2,
    rule: str = "first price",
    lowest: float = 0,
    highest: float = 10,
    step: float = 1,
    overbid: bool = True,
) -> Auction:
    """An `Auction` whose equally likely values, and whose bids, run from `lowest` to `highest`."""
    grid = _grid(lowest, highest, step)
    return Auction(grid, grid, players, rule, overbid=overbid)


GAMES: dict[str, Callable] = {
    each.__name__: each
    for each in (
        *(travelers_dilemma, minimum_effort, median_effort, volunteers_dilemma, eleven_twenty),
        *(tullock_contest, turnout, centipede, ultimatum, auction),
    )
}
