"""Small, weakly identified and dependent data: right against brute force, and at the right level?

`DRAWS` in the environment scales every section's number of simulated experiments.
"""

import functools
import itertools
import os
import warnings

from common import run_sections, show

import brute_force
import jax
import labs
import numpy as np
import panel_designs
from scipy import special, stats

import quantal as q

SCALE = float(os.environ.get("DRAWS", 1))
DROP = stats.chi2.ppf(0.95, 1) / 2
NAMES = ("lam.values[0]", "lam.values[1]", "lam.weights[0]", "lam.mean")


def experiments(count, seed):
    return [np.random.default_rng([seed, number]) for number in range(round(count * SCALE))]


def percent(hits):
    return f"{100 * np.mean(hits):.1f}"


def covers(interval, truth):
    return interval[0] <= truth <= interval[1]


def wrong_ends(search, fit, intervals):
    """Ends with a grid point beyond them that is not rejected, or that are rejected themselves."""
    wrong = []
    for name in NAMES:
        (lower, upper), values = intervals[name], search.values(name)
        kept = values[search.heights > fit.loglik - DROP + 0.01]
        if np.any((kept < lower * (1 - 1e-3)) | (kept > upper * (1 + 1e-3))):
            wrong.append((name, "too narrow", lower, upper, kept.min(), kept.max()))
        for end in (lower, upper):
            if end not in (0, 1, np.inf):
                miss = fit.loglik - search.profile(name, end) - DROP
                if abs(miss) > 0.02:
                    wrong.append((name, "off the cut-off", end, float(miss)))
    return wrong


def two_types():
    show("design", "fits", "failed", "below brute force", "wrong profiles", "profiles cover, %")
    designs = {
        "totals, weakly identified": ((0.5, 1, 2), (0.5, 3, 0.4), 0),
        "totals, a type at 0": ((0.5, 1, 2), (0, 3, 0.3), 0),
        "totals, stakes a hundredfold apart": ((0.1, 1, 10), (0.3, 6, 0.5), 0),
        "20 subjects, 3 choices a game": ((0.5, 1, 2), (0.5, 3, 0.4), 20),
        "20 subjects, a type at 0, stakes apart": ((0.1, 1, 10), (0, 3, 0.3), 20),
    }
    for seed, (name, (gaps, (low, high, share), subjects)) in enumerate(designs.items()):
        failed, below, wrong, covered = 0, 0, 0, []
        for number, rng in enumerate(experiments(200, seed)):
            chances = special.expit(np.outer([low, high], gaps))
            if subjects:
                counts = labs.draw_counts(rng, chances[1 * (rng.random(subjects) > share)], 3)
                data = labs.by_person(gaps, counts)
            else:
                counts = labs.draw_counts(
                    rng, [share, 1 - share] @ chances, rng.integers(30, 101, 3)
                )
                data = labs.totals(gaps, counts)
            fit = q.fit(q.Logit(q.Types.free(2)), data)
            if fit.failed:
                failed += 1
                continue
            with warnings.catch_warnings(action="ignore"):
                intervals = q.profile(fit, data, NAMES)
                truths = low, high, share, share * low + (1 - share) * high
                covered.append(
                    [covers(intervals[n], x) for n, x in zip(NAMES, truths, strict=True)]
                )
                if number % 4:
                    continue
                # Brute force knows no clusters, and is slow, so it checks one draw in four.
                if subjects:
                    fit = q.fit(q.Logit(q.Types.free(2)), data, cluster=None)
                    intervals = q.profile(fit, data, NAMES)
            search = brute_force.TwoTypes(gaps, counts)
            if (gain := search.top() - fit.loglik) > 1e-3:
                below += 1
                print(f"  draw {number}: brute force is {gain:.4f} higher")
            elif faults := wrong_ends(search, fit, intervals):
                wrong += 1
                print(f"  draw {number}: {faults}")
        show(name, len(covered), failed, below, wrong, [percent(c) for c in np.transpose(covered)])


def densities():
    """The widths are those that `fit` searches: a gamma's shape from 0.02, and sigma up to 4."""
    show(
        "family",
        "fits",
        "failed",
        "below brute force",
        "wrong ends",
        "the mean's profile covers, %",
    )
    families = {
        "gamma": (q.Gamma(), q.Gamma(1.5, 1.0), 50**0.5),
        "log-normal": (q.LogNormal(), q.LogNormal(0.0, 0.8), 4),
    }
    for family, (free, truth, widest) in families.items():
        failed, below, wrong, covered = 0, 0, 0, []
        for number, rng in enumerate(experiments(120, 0)):
            gaps = ((0.5, 1, 2), (0.1, 1, 10))[number % 2]
            chances = [float(q.Logit(truth)([size, 0.0])[0]) for size in gaps]
            counts = labs.draw_counts(rng, chances, rng.integers(30, 101, 3))
            data = labs.totals(gaps, counts)
            if (fit := q.fit(q.Logit(free), data)).failed:
                failed += 1
                continue
            interval = q.profile(fit, data, "lam.mean")["lam.mean"]
            covered.append(covers(interval, truth.mean))
            if number % 4 > 1:
                continue
            means = np.r_[np.geomspace(0.1, 1e4, 40), [end for end in interval if 0 < end < np.inf]]
            widths = np.linspace(0.02, widest, 500)
            heights = brute_force.density_profile(family, gaps, counts, means, widths)
            margins, outside = (
                heights - fit.loglik + DROP,
                (means < interval[0]) | (means > interval[1]),
            )
            below += heights.max() > fit.loglik + 1e-3
            if np.any(margins[outside] > 0.02) or np.any(abs(margins[40:]) > 0.02):
                wrong += 1
                print(f"  draw {number}: {interval}, off by {margins[40:]}")
        show(family, len(covered), failed, int(below), wrong, percent(covered))


def pooled_games():
    """Three random 3×3 games, whose stakes differ up to a hundredfold."""
    below, wrong, covered = 0, 0, []
    for rng in experiments(60, 1):
        tables = rng.random((3, 3, 3)) * 10 ** rng.uniform(-1, 1, (3, 1, 1))
        try:
            curves = [brute_force.symmetric_branch(table, 300, 0.008) for table in tables]
        except AssertionError:
            print("  brute force lost a branch")
            continue
        counts = [
            rng.multinomial(rng.integers(30, 101), special.softmax(logs[np.argmax(lams >= 3)]))
            for lams, logs in curves
        ]
        grid = np.r_[0, np.geomspace(0.01, 290, 4000)]
        heights = sum(map(brute_force.best_on_branch, curves, counts, [grid] * 3, strict=True))
        data = list(map(q.Observations, map(q.SymmetricGame, tables), counts, strict=True))
        fit = q.fit(q.Logit(), data)
        interval, kept = q.profile(fit, data)["lam"], grid[heights > heights.max() - DROP]
        below += fit.loglik < heights.max() - 1e-2
        wrong += not np.allclose(np.minimum(interval, 290), kept[[0, -1]], rtol=0.01, atol=0.01)
        covered.append(covers(interval, 3))
    show("fits", "below brute force", "wrong profiles", "profiles cover, %")
    show(len(covered), int(below), wrong, percent(covered))


def types_in_sessions():
    """Two types, in six sessions of 4 to 20 subjects whose mix of types differs."""
    gaps, session = (0.5, 1, 2), np.repeat(range(6), [4, 6, 8, 10, 12, 20])
    covered, refused = [], 0
    for rng in experiments(200, 2):
        is_low = rng.random(len(session)) < rng.uniform(0.15, 0.65, 6)[session]
        counts = labs.draw_counts(rng, special.expit(np.outer(np.where(is_low, 0.3, 2), gaps)), 8)
        data = labs.by_person(gaps, counts, session=session)
        intervals = q.profile(q.fit(q.Logit(q.Types.free(2)), data, cluster="session"), data, NAMES)
        refused += np.isnan(intervals.lower).any()
        covered.append(
            [covers(intervals[n], x) for n, x in zip(NAMES, (0.3, 2, 0.4, 1.32), strict=True)]
        )
    show("profiles cover, %", "no number")
    show([percent(each) for each in np.transpose(covered)], int(refused))


def near_folds():
    show("game", "fits", "below brute force", "wrong profiles", "profile; bootstrap cover, %")
    tables = (
        [[9, 5, 6], [10, 7, 5], [1, 8, 9]],
        [[8, 2, 2], [10, 2, 4], [2, 3, 3]],
        [[3, 5, 3], [4, 4, 10], [1, 4, 9]],
    )
    for seed, table in enumerate(tables):
        lams, logs = brute_force.symmetric_branch(table, 2000)
        turns = np.flatnonzero(np.diff(np.sign(np.diff(lams))))
        below, wrong, covered = 0, 0, []
        for rng in experiments(400, seed):
            row = rng.choice(turns) + rng.integers(-60, 60)
            counts = rng.multinomial(rng.integers(30, 101), special.softmax(logs[row]))
            data = q.Observations(q.SymmetricGame(table), counts)
            fit, heights = q.fit(q.Logit(), data), logs @ counts
            interval, kept = q.profile(fit, data)["lam"], lams[heights > heights.max() - DROP]
            below += fit.loglik < heights.max() - 1e-6
            ends = np.minimum(interval, lams[-1])
            wrong += not np.allclose(ends, [kept.min(), kept.max()], rtol=0.01, atol=0.005)
            resampled = q.bootstrap(fit, data, 256, seed=rng)["lam"] if fit.ok else interval
            covered.append([covers(each, lams[row]) for each in (interval, resampled)])
        show(table, len(covered), int(below), wrong, [percent(c) for c in np.transpose(covered)])


def session_counts(rng, sessions, gaps, lams, unequal):
    """Sessions share shocks that leave each game's mean play as it is."""
    sizes = np.round(np.geomspace(12, 12 * (5 if unequal else 1), sessions)).astype(int)
    chances = np.broadcast_to(special.expit(np.multiply(gaps, lams)), (sessions, len(gaps)))
    shocks = rng.uniform(-1, 1, (sessions, 1)) + rng.uniform(-1, 1, chances.shape)
    chances = chances + 0.5 * shocks * chances * (1 - chances)
    return labs.draw_counts(rng, chances, rng.permutation(sizes)[:, None])


def few_sessions():
    show("sessions", "sizes", "errors; profile; bootstrap cover, %", "no number")
    gaps = (0.5, 1, 2)
    for sessions, unequal in itertools.product((4, 6, 10), (False, True)):
        covered, refused = [], 0
        for rng in experiments(1000, sessions):
            data = labs.by_person(gaps, session_counts(rng, sessions, gaps, 1, unequal), "session")
            fit = q.fit(q.Logit(), data, cluster="session")
            if np.isnan(fit.errors[0]):
                refused += 1
                continue
            reach = stats.t.ppf(0.975, fit.degrees_of_freedom[0]) * fit.errors[0]
            others = q.profile(fit, data), q.bootstrap(fit, data, 128, seed=rng)
            covered.append([abs(fit.model.lam - 1) < reach, *(covers(i["lam"], 1) for i in others)])
        sizes = "1 to 5" if unequal else "equal"
        show(sessions, sizes, [percent(each) for each in np.transpose(covered)], refused)
        jax.clear_caches()


def equality():
    show("sessions", "sizes", "groups", "rejects equal λ; λ of 0.3 and 3, %")
    gaps = (0.5, 1, 2, 1)
    for sessions, unequal, by in itertools.product((6, 10), (False, True), ("game", "arm")):
        arms, rates = np.arange(sessions) % 2, []
        for low, high in ((1, 1), (0.3, 3)):
            lams = np.where(np.arange(4) % 2 if by == "game" else arms[:, None], high, low)
            rejected = []
            for rng in experiments(1000 if low == high else 200, sessions):
                counts = session_counts(rng, sessions, gaps, lams, unequal)
                data = labs.by_person(gaps, counts, "session", arm=arms)
                rejected.append(q.equality_test(q.Logit(), data, by, "session").p_value <= 0.05)
            rates.append(percent(rejected))
        within = "within sessions" if by == "game" else "between sessions"
        show(sessions, "1 to 5" if unequal else "equal", within, rates)
        jax.clear_caches()


def inertia():
    show(
        "design",
        "rejects one λ (refuses), %: one λ without and with inertia",
        "λ of 0.5 and 2, and of 0.3 and 5, with inertia",
    )
    designs = {
        "three games of 20 rounds": {},
        "the same, rounds not named": {"name_rounds": False},
        "the same, inertia across games": {"carry_over": True},
        "one game of 20 rounds": {"gaps": (1,)},
        "stakes a hundredfold apart": {"gaps": (0.1, 1, 10)},
        "four games of 5 rounds": {"gaps": (0.3, 0.6, 1, 2), "rounds": 5},
    }
    for name, changes in designs.items():
        design = {"gaps": (0.5, 1, 2), "rounds": 20} | changes

        def simulate(lams, share, rng, design=design):
            return labs.with_inertia(rng, lams=np.resize(lams, 60), inertia=share, **design)

        sizes = [measure_rejections(functools.partial(simulate, 1, s), 400) for s in (0, 0.4)]
        powers = [
            measure_rejections(functools.partial(simulate, lams, 0.4), 200)
            for lams in ([0.5, 2], [0.3, 5])
        ]
        show(name, sizes, powers)


def measure_rejections(simulate, count):
    """Return the percentages of experiments in which one λ is rejected, and the test is refused."""
    p_values = []
    for rng in experiments(count, 0):
        data = simulate(rng)
        fit = q.fit(q.Logit(q.Types.free(2)), data, starts=2)
        if not fit.failed:
            p_values.append(q.homogeneity_test(fit, data, 99, rng).p_value)
    jax.clear_caches()
    return f"{percent(np.less_equal(p_values, 0.05))} ({percent(np.isnan(p_values))})"


def learning_and_costs():
    show("design", "rejects one λ (refuses), %")
    designs = {
        "identical EWA learners": panel_designs.simulate_ewa_learners,
        "volunteers with one λ and varied costs": panel_designs.simulate_volunteers,
        "volunteers with one λ and one cost": functools.partial(
            panel_designs.simulate_volunteers, cost_mean=0.2, cost_deviation=0
        ),
        "volunteers with λ of 2 and 17": functools.partial(
            panel_designs.simulate_volunteers, lams=(2, 17), cost_mean=0.2, cost_deviation=0
        ),
    }
    for name, simulate in designs.items():
        show(name, measure_rejections(simulate, 100))


def action_biases():
    """60 subjects with one λ. A bias's size is its standard deviation in log-odds."""
    show("design", "rejects one λ (refuses) with biases of 0.3, 1 and 3; λ of 0.5 and 2, %")
    random_payoffs = np.random.default_rng(0).uniform(0, 2, (12, 3))
    designs = {
        "three binary games of 20 rounds": ([[0.5, 0], [1, 0], [2, 0]], 20, "restart"),
        "six games of 3 actions and 5 rounds": (random_payoffs[:6], 5, "restart"),
        "twelve games of 3 actions, once each": (random_payoffs, 1, "continue"),
    }
    for name, (payoffs, round_count, rounds) in designs.items():

        def simulate(lams, bias, rng, payoffs=payoffs, round_count=round_count, rounds=rounds):
            biases = rng.normal(0, bias / np.sqrt(2), (60, len(payoffs[0])))
            return panel_designs.simulate_biased_subjects(
                rng, payoffs, np.resize(lams, 60), biases, round_count, rounds=rounds
            )

        sizes = [measure_rejections(functools.partial(simulate, 1, b), 300) for b in (0.3, 1, 3)]
        show(name, sizes, measure_rejections(functools.partial(simulate, [0.5, 2], 0), 100))


def long_panels():
    show("choices a game", "panels", "largest error in the log-likelihood")
    for choices in (10, 300, 10_000, 1_000_000):
        worst, draws = 0, experiments(45, choices)
        for number, rng in enumerate(draws):
            gaps = 10 ** rng.uniform(-2, 3) * np.array([1, 10 ** rng.uniform(0, 2)])
            mean, width = 10 ** rng.uniform(-1, 1), 10 ** rng.uniform(-1.5, 0.5)
            low = mean * rng.choice([0, 0.5])
            ours, theirs = [
                (q.Gamma(width**-2, mean * width**2), stats.gamma(width**-2, 0, mean * width**2)),
                (q.LogNormal(np.log(mean), width), stats.lognorm(width, 0, mean)),
                (q.Uniform(low, low + mean * width), stats.uniform(low, mean * width)),
            ][number % 3]
            # Subjects come from far and wide, whatever the density says.
            lams = mean * 10 ** rng.uniform(-3, 1, 5)
            counts = labs.draw_counts(rng, special.expit(np.outer(lams, gaps)), choices)
            right = sum(brute_force.subject_loglik(theirs, gaps, each) for each in counts)
            error = abs(float(q.loglik(q.Logit(ours), labs.by_person(gaps, counts))) - right)
            if not error < 1e-3:
                print(f"  draw {number}: {ours!r}, gaps {gaps}, {right:.3f}, off by {error:.2g}")
            worst = max(worst, error)
        show(f"{choices:,}", len(draws), worst)


def pooled_fits():
    """Two symmetric games at high stakes, fitted to the exact play of three types."""
    rng, solve = np.random.default_rng(0), jax.jit(jax.vmap(jax.vmap(q.solve, (0, None))))

    @jax.jit
    @jax.vmap
    def status(tables, counts):
        data = map(q.Observations, map(q.SymmetricGame, tables), counts, strict=True)
        return q.fit(q.Logit(), list(data)).status

    found = []
    for _ in experiments(20, 0):
        tables = 30 * rng.random((10_000, 2, 3, 3))
        truth = q.Logit(q.Types(rng.lognormal(-0.5, 1, (10_000, 3))))
        found += list(status(tables, solve(q.SymmetricGame(tables), truth).probs).name)
    show({str(name): int(n) for name, n in zip(*np.unique(found, return_counts=True), strict=True)})


run_sections(
    [
        two_types,
        densities,
        pooled_games,
        types_in_sessions,
        near_folds,
        few_sessions,
        equality,
        inertia,
        learning_and_costs,
        action_biases,
        long_panels,
        pooled_fits,
    ]
)
