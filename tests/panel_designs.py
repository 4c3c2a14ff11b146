"""Simulated panels for the homogeneity test, generated without quantal's own simulator."""

import numpy as np
from scipy import special

import quantal as q

# Cason, Friedman and Hopkins (2010), in francs: rock, paper, scissors and dumb.
RPSD_TABLES = {
    "stable": [[60, 0, 150, 20], [150, 60, 0, 20], [0, 150, 60, 20], [90, 90, 90, 0]],
    "unstable": [[90, 0, 120, 20], [120, 90, 0, 20], [0, 120, 90, 20], [90, 90, 90, 0]],
}
RPSD_EXCHANGE_RATES = {"high": 0.05, "low": 0.02}
# The group sizes and subject counts of Goeree, Holt and Smith (2017).
VOLUNTEER_SUBJECTS = {2: 34, 3: 36, 6: 48, 9: 36, 12: 48}


def sample_actions(rng, utilities):
    return np.argmax(utilities + rng.gumbel(size=utilities.shape), -1)


def simulate_ewa_learners(rng, lam=0.278, phi=0.922, rho=0.55, delta=0.0, round_count=80):
    """Identical learners in the design of Cason, Friedman and Hopkins: 12 sessions of 12."""
    data = []
    subjects = np.arange(36)
    for table_name, table in RPSD_TABLES.items():
        for stakes, exchange_rate in RPSD_EXCHANGE_RATES.items():
            payoffs = exchange_rate * np.array(table)
            attractions = np.zeros((36, 4))
            experience = 0.0
            history = []
            for _ in range(round_count):
                actions = sample_actions(rng, lam * attractions)
                pairs = rng.permuted(subjects.reshape(3, 12), axis=1).reshape(-1, 2)
                opponents = np.zeros(36, int)
                opponents[pairs] = pairs[:, ::-1]
                weights = delta + (1 - delta) * np.eye(4)[actions]
                reinforcement = weights * payoffs[:, actions[opponents]].T
                attractions = phi * experience * attractions + reinforcement
                experience = rho * experience + 1
                attractions /= experience
                history.append(actions)
            subject = np.tile(subjects, round_count) + 36 * len(data)
            observations = q.Observations.from_choices(
                q.SymmetricGame(table, title=f"{table_name}_{stakes}"),
                np.ravel(history),
                subject=subject,
                session=subject // 12,
                round=np.repeat(np.arange(round_count), 36),
                exchange_rate=exchange_rate,
            )
            data.append(observations)
    return data


def simulate_volunteers(rng, lams=(7.27,), cost_mean=0.368, cost_deviation=0.216):
    """The design of Goeree, Holt and Smith: each subject plays one dilemma for 20 rounds."""
    data = []
    quantiles = special.ndtri((np.arange(200) + 0.5) / 200)
    population_costs = cost_mean + cost_deviation * quantiles
    for players, subject_count in VOLUNTEER_SUBJECTS.items():
        share = 0.3
        for _ in range(500):
            gaps = 0.8 * (1 - share) ** (players - 1) - population_costs
            share += 0.1 * (special.expit(np.outer(lams, gaps)).mean() - share)
        costs = rng.normal(cost_mean, cost_deviation, subject_count)
        gaps = 0.8 * (1 - share) ** (players - 1) - costs
        probabilities = special.expit(rng.choice(lams, subject_count) * gaps)
        volunteers = rng.random((20, subject_count)) < probabilities
        observations = q.Observations.from_choices(
            q.library.volunteers_dilemma(players),
            np.where(volunteers, "volunteer", "abstain").ravel(),
            subject=np.tile(np.arange(subject_count), 20) + 100 * players,
            round=np.repeat(np.arange(20), subject_count),
        )
        data.append(observations)
    return data


def simulate_biased_subjects(
    rng, payoffs, lams, biases, round_count=20, inertia=0.0, rounds="restart"
):
    """Every subject chooses in every row of `payoffs`, with its own λ and its own biases.

    `biases` is (subjects, actions), or (games, subjects, actions) for biases that differ by game.
    `rounds` is "restart" in each game, "continue" across games, as does inertia, or "unnamed".
    """
    data = []
    previous = None
    subject_count = len(lams)
    biases = np.broadcast_to(biases, (len(payoffs), subject_count, len(payoffs[0])))
    for game_index, game_payoffs in enumerate(payoffs):
        utilities = np.outer(lams, game_payoffs) + biases[game_index]
        previous = previous if rounds == "continue" else None
        history = []
        for _ in range(round_count):
            actions = sample_actions(rng, utilities)
            if previous is not None:
                actions = np.where(rng.random(subject_count) < inertia, previous, actions)
            previous = actions
            history.append(actions)
        round_index, subject = np.divmod(np.arange(round_count * subject_count), subject_count)
        round_index += game_index * round_count * (rounds == "continue")
        columns = {} if rounds == "unnamed" else {"round": round_index}
        game = q.DiscreteChoice(np.array(game_payoffs, float))
        data.append(
            q.Observations.from_choices(game, np.ravel(history), subject=subject, **columns)
        )
    return data
