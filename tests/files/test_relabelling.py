"""Property: however a game is labelled and its data are given, the counts are right or refused."""

import contextlib
import unicodedata

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal

import quantal as q
from quantal.files.planned import write_planned

LABEL_POOLS = {
    "words": ["stag", "hare", "deer", "boar"],
    "accents": ["é", "e", "rejeté", "Ünï"],
    "digits from 0": ["0", "1", "2", "3"],
    "digits from 1": ["1", "2", "3", "4"],
    "decimals": ["0.5", "1.5", "10", "2"],
    "repeats": ["a", "A", "1", "01"],
}
SEED_COUNT = 25


def draw_labels(rng, count):
    pool = LABEL_POOLS[rng.choice(list(LABEL_POOLS))]
    return rng.permutation(pool[: rng.integers(count, len(pool) + 1)])[:count].tolist()


def draw_numbers(rng, count):
    return np.sort(rng.choice(4, count, replace=False)) * rng.choice([0.1, 1, 1000])


def build_tree(rng):
    players, offers, infosets = (draw_labels(rng, count) for count in (2, 3, 3))
    answers = draw_labels(rng, 2)
    children = {
        offer: q.Move(players[1], {answer: rng.random(2) for answer in answers}, infoset)
        for offer, infoset in zip(offers, infosets, strict=True)
    }
    return q.TreeGame(q.Move(players[0], children), players=players)


GAME_BUILDERS = {
    "symmetric": lambda rng: q.SymmetricGame(rng.random((3, 3)), strategies=draw_labels(rng, 3)),
    "choice": lambda rng: q.DiscreteChoice(rng.random(3), strategies=draw_labels(rng, 3)),
    "population": lambda rng: q.PopulationGame(lambda x, _: -x, 3, strategies=draw_labels(rng, 3)),
    "table": lambda rng: q.NormalFormGame(
        *rng.random((3, 2, 3, 2)),
        strategies=[draw_labels(rng, count) for count in (2, 3, 2)],
        players=draw_labels(rng, 3),
    ),
    "teams": lambda rng: q.NPlayerGame(
        lambda others: others,
        (2, 2),
        2,
        strategies=[draw_labels(rng, 2), draw_labels(rng, 2)],
        players=draw_labels(rng, 2),
    ),
    "signals": lambda rng: q.BayesianGame(
        *rng.random((2, 3, 2, 2, 3)),
        signals=[draw_labels(rng, 3), draw_labels(rng, 2)],
        strategies=[draw_labels(rng, 2), draw_labels(rng, 3)],
        players=draw_labels(rng, 2),
    ),
    "auction": lambda rng: q.Auction(rng.permutation(draw_numbers(rng, 3)), draw_numbers(rng, 3)),
    "group": lambda rng: q.GroupGame(lambda a, b, _: a * b, draw_numbers(rng, 3), 3, "min"),
    "tree": build_tree,
}


def draw_choices(rng, game):
    """Return shuffled totals that omit some actions, with labels and with indices from 0."""
    rows = []
    for role in range(len(game.sizes)):
        points = [point for point in game.form.listed(game.labels) if point.role == role]
        for point_index, point in enumerate(points):
            for action_index, action in enumerate(point.actions):
                rows.append((point.player, point.name, action, role, point_index, action_index))
    names = ["role", "point", "strategy", "role_index", "point_index", "strategy_index"]
    table = pd.DataFrame(rows, columns=names)
    is_observed = rng.random(len(table)) < 0.6
    is_observed[rng.integers(len(table))] = is_observed[-1] = True
    table["count"] = rng.integers(1, 50, len(table)) * is_observed
    return table["count"].to_numpy(), table[is_observed].sample(frac=1, random_state=rng)


def parse_like_pandas(labels):
    with contextlib.suppress(ValueError):
        return pd.to_numeric(labels)
    return labels


def rewrite_game(game, directory):
    """Return the game as it reads back from a Gambit file, where it has such a file."""
    if isinstance(game, q.TreeGame):
        q.write_efg(game, directory / "game.efg")
        return q.read_game(directory / "game.efg")
    if isinstance(game, q.NormalFormGame):
        q.write_nfg(game, directory / "game.nfg")
        return q.read_game(directory / "game.nfg")
    return game


def build_routes(game, table, directory):
    """Return functions that each give the data by one route, and whether it may be refused."""
    point_column = game.form.told_by

    def from_choices(role, point, strategy):
        points = {point_column: point} if point_column else {}
        return q.Observations.from_choices(
            game, strategy, role=role, count=table["count"], **points
        )

    def from_nested(convert):
        keys = ["role"] * game.per_player + ["point"] * bool(point_column) + ["strategy"]
        columns = table.assign(**{key: convert(table[key]) for key in keys})
        return q.Observations(game, columns.set_index(keys)["count"])

    def from_file(role_heading, role, point_heading, point):
        columns = {role_heading: role, "strategy": table.strategy, "count": table["count"]}
        columns |= {point_heading: point} if point_column else {}
        text = pd.DataFrame(columns).to_csv(index=False)
        (directory / "choices.csv").write_text(unicodedata.normalize("NFD", text))
        games = {"g": rewrite_game(game, directory)}
        return q.read_experiment(directory / "choices.csv", games=games)[0]

    labels = table.role, table.point, table.strategy
    positions = table.role_index, table.point_index, table.strategy_index
    routes = {
        "text": (lambda: from_choices(*labels), False),
        "parsed": (lambda: from_choices(*map(parse_like_pandas, labels)), True),
        "nested text": (lambda: from_nested(lambda column: column), True),
        "nested parsed": (lambda: from_nested(parse_like_pandas), True),
        "file": (lambda: from_file("role", table.role, point_column, table.point), True),
        "file by role number": (
            lambda: from_file("role", table.role_index + 1, point_column, table.point),
            True,
        ),
        "file by label": (
            lambda: from_file("role_label", table.role, f"{point_column}_label", table.point),
            False,
        ),
    }
    if not isinstance(game, q.Auction | q.GroupGame):
        routes["positions"] = lambda: from_choices(*positions), True
    if not game.per_player:
        # The one role has no label, so its number in memory is a position.
        routes["parsed"] = lambda: from_choices(None, *map(parse_like_pandas, labels[1:])), True
    return routes


@pytest.mark.parametrize("game_type", GAME_BUILDERS)
def test_every_route_gives_the_same_counts_or_an_error(game_type, tmp_path):
    accepted_count = attempt_count = 0
    for seed in range(SEED_COUNT):
        rng = np.random.default_rng(seed)
        game = GAME_BUILDERS[game_type](rng)
        expected, table = draw_choices(rng, game)
        for route, (read, may_refuse) in build_routes(game, table, tmp_path).items():
            attempt_count += 1
            try:
                counts = np.concatenate(read().profile)
            except ValueError as error:
                assert may_refuse, (seed, route, error)
                assert "ambiguous" in str(error) or "is missing" in str(error), (seed, route)
                continue
            assert_array_equal(counts, expected, err_msg=f"seed {seed}, route {route}")
            accepted_count += 1
    assert accepted_count > attempt_count / 2


@pytest.mark.parametrize("game_type", ["symmetric", "table", "tree"])
def test_a_planned_experiment_always_reads_back(game_type, tmp_path):
    for seed in range(SEED_COUNT):
        rng = np.random.default_rng(seed)
        game = GAME_BUILDERS[game_type](rng)
        (design,) = q.design(game, 6, 3, strategy_method=game_type == "tree")
        write_planned([design], tmp_path / str(seed))
        path = tmp_path / str(seed) / "choices.csv"
        rows = design.choices
        actions = rows.positions(game.sizes) + rng.integers(2, size=len(rows.role))
        labels = np.array(sum(game.names.strategies, ()))[actions]
        pd.read_csv(path, dtype=str).assign(strategy=labels).to_csv(path, index=False)
        (observations,) = q.read_experiment(path.parent)
        expected = np.bincount(actions, minlength=sum(game.sizes))
        assert_array_equal(np.concatenate(observations.profile), expected, err_msg=f"seed {seed}")
