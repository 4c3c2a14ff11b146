"""Small invented experiments: choices between two options whose payoffs are a gap apart."""

import numpy as np
from scipy import special

import quantal as q


def gap(size):
    return q.DiscreteChoice([float(size), 0.0])


def totals(gaps, counts):
    return [q.Observations(gap(size), n) for size, n in zip(gaps, counts, strict=True)]


def by_person(gaps, counts, column="subject", **columns):
    """`counts` is (people, games, 2). Further columns have a value for each person."""
    counts = np.asarray(counts, float)
    columns = {column: np.arange(len(counts)), **columns}
    columns = {name: np.repeat(values, 2) for name, values in columns.items()}
    return [
        q.Observations.from_choices(gap(size), [0, 1] * len(counts), count=n.ravel(), **columns)
        for size, n in zip(gaps, counts.swapaxes(0, 1), strict=True)
    ]


def draw_counts(rng, chances, choices):
    good = rng.binomial(choices, chances)
    return np.stack([good, choices - good], -1)


def with_inertia(rng, gaps, lams, rounds, inertia, name_rounds=True, carry_over=False):
    """Each subject repeats its last choice with some chance; `carry_over` spans games."""
    data, last = [], None
    for index, size in enumerate(gaps):
        chosen = []
        for _ in range(rounds):
            fresh = rng.random(len(lams)) > special.expit(size * np.asarray(lams))
            stays = (rng.random(len(lams)) < inertia) & bool(chosen or (carry_over and index))
            chosen.append(last := np.where(stays, last, fresh).astype(int))
        number, subject = np.divmod(np.arange(rounds * len(lams)), len(lams))
        columns = {"round": number + carry_over * index * rounds} if name_rounds else {}
        data.append(
            q.Observations.from_choices(gap(size), np.ravel(chosen), subject=subject, **columns)
        )
    return data
