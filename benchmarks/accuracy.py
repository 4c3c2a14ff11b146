"""Is it the right equilibrium? 104,000 random games, a sample in Gambit, and games full of ties."""

import collections
import itertools

from common import run_sections, show

import jax
import numpy as np
import slow_tracer

import quantal as q

SHAPES = [
    (2,),
    (3,),
    (4,),
    (5,),
    (7,),
    (10,),
    (2, 2),
    (3, 3),
    (2, 6),
    (4, 4),
    (5, 5),
    (7, 7),
    (10, 10),
]
solve_all = jax.jit(jax.vmap(q.solve))


def solved(tables, lams):
    game = q.SymmetricGame(*tables) if len(tables) == 1 else q.NormalFormGame(*tables)
    solutions = solve_all(game, q.Logit(q.Types(lams)))
    return np.hstack(jax.tree.leaves(solutions.probs)), solutions


def random_games():
    show("shape", "types", "games", "failed", "wrong branch", "largest residual")
    for seed, (shape, types) in enumerate(itertools.product(SHAPES, (1, 3)), 1000):
        tables, lams = slow_tracer.random_games(seed, 4000, shape, types)
        probs, solutions = solved(tables, lams)
        pieces = [
            slow_tracer.trace([t[i : i + 500] for t in tables], lams[i : i + 500])[0]
            for i in range(0, 4000, 500)
        ]
        wrong = np.flatnonzero(~(abs(probs - np.vstack(pieces)).max(1) < 1e-7))
        show(
            shape,
            types,
            4000,
            int((~solutions.ok).sum()),
            len(wrong),
            float(solutions.residual.max()),
        )
        for index in wrong:
            finer = slow_tracer.trace(
                [t[index : index + 1] for t in tables], lams[index : index + 1], 10
            )[0]
            print(
                f"  game {index}: with ten times finer steps the difference is "
                f"{abs(finer - probs[index]).max():.2g}"
            )
        jax.clear_caches()


def in_gambit():
    import pygambit as gambit

    show("shape", "games", "Gambit differs", "of those, the slow tracer sides with quantal")
    for shape in [(2, 2), (3, 3), (5, 5)]:
        tables, lams = slow_tracer.random_games(1, 1000, shape, 1)
        probs, theirs = solved(tables, lams)[0], []
        for *pair, lam in zip(*tables, lams[:, 0], strict=True):
            game = gambit.StrategicGame.from_arrays(*pair)
            profile = gambit.qre.logit_solve_lambda(game, float(lam))[0].profile
            theirs.append([profile[p][s] for p in game.players for s in game.get_strategies(p)])
        differs = np.flatnonzero(~(abs(probs - theirs).max(1) < 1e-5))
        judge = (
            slow_tracer.trace([t[differs] for t in tables], lams[differs], 5)[0]
            if len(differs)
            else probs[:0]
        )
        show(shape, 1000, len(differs), int((abs(judge - probs[differs]).max(1) < 1e-7).sum()))


def integer_games():
    rng = np.random.default_rng(0)
    show("10,000 games, payoffs 0 to 3", "solve fails at λ × range to 1e4", "at 1e6", "fit")
    for shape in [(3,), (5,), (2, 2), (3, 3), (4, 4), (5, 5), (2, 2, 2)]:
        tables = rng.integers(0, 4, (len(shape), 10_000, *(shape if len(shape) > 1 else shape * 2)))
        failures = [
            int((~solved(tables, lams)[1].ok).sum())
            for lams in (1e4 ** rng.random((10_000, 1)) / 3, np.full((10_000, 1), 1e6 / 3))
        ]
        game = q.SymmetricGame(*tables) if len(shape) == 1 else q.NormalFormGame(*tables)
        counts = [rng.multinomial(20, rng.dirichlet(np.ones(size), 10_000)) for size in shape]
        fits = jax.jit(jax.vmap(q.fit))(q.Logit(), q.Observations(game, game.from_profile(counts)))
        show(shape, *failures, dict(collections.Counter(fits.status.name)))
        jax.clear_caches()


def relabelled_games():
    """With payoffs of 0 and 1, ties are as dense as they get."""
    rng = np.random.default_rng(1)
    show("100,000 games", "reversing the strategies changes play at λ = 97", "fails at 1e6")
    for shape in [(5,), (4, 4), (5, 5), (2, 2, 2)]:
        size = (len(shape), 100_000, *(shape if len(shape) > 1 else shape * 2))
        tables, lams = rng.integers(0, 2, size), np.full((100_000, 1), 97.0)
        plain, reversed_ = (
            solved(t, lams)[1].probs for t in (tables, np.flip(tables, range(2, len(size))))
        )
        gaps = jax.tree.map(lambda a, b: abs(a - b[:, ::-1]).max(1), plain, reversed_)
        changed = ~(np.max(jax.tree.leaves(gaps), 0) < 1e-6)
        show(shape, int(changed.sum()), int((~solved(tables, lams / 97 * 1e6)[1].ok).sum()))


run_sections([random_games, in_gambit, integer_games, relabelled_games])
