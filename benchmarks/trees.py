"""Trees, auctions and groups: speed beside pygambit on one core, growth, and the branch."""

import tempfile
from pathlib import Path

from common import FASTER, cold_and_warm, each, one_core, run_sections, seconds, show

one_core()

import jax
import numpy as np
import pygambit as gambit
from known_trees import poker, signalling
from slow_trees import Reference, random_tree

import quantal as q

rng = np.random.default_rng(2027)


def in_gambit(tree):
    with tempfile.TemporaryDirectory() as folder:
        q.write_efg(tree, path := Path(folder) / "tree.efg")
        return gambit.read_efg(str(path))


def batched(tree, lam=10.0):
    return jax.jit(jax.vmap(lambda table: q.solve(tree.with_payoffs(table), q.Logit(lam))))


def solve():
    show(
        "tree",
        "quantal, µs",
        "Gambit, µs",
        "ratio",
        "one call, against its defaults",
        "compiling, s",
    )
    for name, tree, count in [
        ("six-move centipede", q.library.centipede(6), 50_000),
        ("signalling", signalling(), 20_000),
        ("poker of 109 nodes", poker(4), 2000),
    ]:
        tables = rng.random((count, *tree.payoffs.shape))
        ours = [tree.with_payoffs(table) for table in tables[:60]]
        games = list(map(in_gambit, ours))
        faster = each(lambda game: gambit.qre.logit_solve_lambda(game, 10.0, **FASTER), games)
        default = each(lambda game: gambit.qre.logit_solve_lambda(game, 10.0), games)
        cold, warm = cold_and_warm(batched(tree), tables)
        alone = each(lambda game, response=q.Logit(10.0): q.solve(game, response), ours, 3)  # noqa: B008
        show(
            name,
            1e6 * warm / count,
            1e6 * faster,
            faster * count / warm,
            default / alone,
            cold - warm,
        )


def growth():
    show("tree", "nodes", "actions", "operations", "compiling, s", "running, s")
    for name, tree in [
        ("signalling", signalling()),
        *(("poker", poker(cards)) for cards in (3, 11, 34)),
        *(("centipede", q.library.centipede(moves, growth=1)) for moves in (5, 500, 5000)),
    ]:
        tree = tree.with_payoffs(rng.random(tree.payoffs.shape))
        jax.clear_caches()
        cold, warm = cold_and_warm(q.solve, tree, q.Logit(10.0), repeats=1)
        size = jax.jit(q.solve).lower(tree, q.Logit(10.0)).as_text().count("stablehlo.")
        show(name, len(tree.tables.mover), sum(tree.sizes), size, cold - warm, warm)


def large_games():
    show("game", "first solve, s", "warm, s", "first fit of one λ, s", "warm, s")
    for name, game, lam in [
        ("minimum of 100 players, 100 actions", q.library.minimum_effort(0.005, 100, 1, 100), 1.0),
        ("median of 101 players, 100 actions", q.library.median_effort(0.05, 101, 1, 100), 0.2),
        ("sum of 100 players, 100 actions", q.library.tullock_contest(3000, 100, 99), 0.5),
        ("auction, 30 values, 30 bids", q.library.auction(3, highest=29), 2.0),
    ]:
        data = q.simulate(q.Logit(lam), q.Observations(game, 100 * q.solve(game, q.Logit(0)).probs))
        jax.clear_caches()
        solving = cold_and_warm(q.solve, game, q.Logit(lam), repeats=2)
        show(name, *solving, seconds(q.fit, q.Logit(), data), seconds(q.fit, q.Logit(), data))


def branches():
    """Fifty shapes with 200 sets of payoffs each, and five of each in Gambit too."""
    totals = np.zeros(6, int)
    for seed in range(50):
        players, lam = 2 + seed % 2, (5.0, 15.0, 40.0)[seed % 3]
        root = random_tree(seed, 3 + seed % 3, players, hidden=0.75, most=25)
        tree = q.TreeGame(root, players=range(players))
        tables = rng.random((200, *tree.payoffs.shape))
        ours = batched(tree, lam)(tables)
        probs = np.hstack(ours.play.probs)
        apart = abs(probs - Reference(root).trace(tables, lam)).max(1) > 1e-8
        theirs = [
            gambit.qre.logit_solve_lambda(in_gambit(tree.with_payoffs(t)), lam)[0]
            for t in tables[:5]
        ]
        theirs = np.array([[found[i] for i in range(sum(tree.sizes))] for found in theirs])
        elsewhere = abs(np.sort(theirs) - np.sort(probs[:5])).max(1) > 1e-5
        totals += 200, np.sum(ours.folds > 0), np.sum(~ours.ok), apart.sum(), 5, elsewhere.sum()
        jax.clear_caches()
    show("trees", "past a fold", "failed", "unlike small steps", "in Gambit", "unlike it")
    show(*totals)


if __name__ == "__main__":
    run_sections([solve, growth, large_games, branches])
