import json

import jax
import numpy as np
import pytest
from known_trees import poker, signalling
from numpy.testing import assert_allclose
from slow_trees import Reference, random_tree

import quantal as q
from quantal.files.efg import efg_text, parse_efg

TYPES = q.Logit(q.Types([0.5, 5.0]))
UNDERFLOW = """EFG 2 R "" { "1" "2" }
p "" 1 1 "" { "out" "l" "r" } 0
t "" 1 "" { 1 0 }
p "" 2 1 "" { "a" "b" } 0
t "" 2 "" { 0.1 0.4 }
t "" 3 "" { 0.1 0 }
p "" 2 1 0
t "" 4 "" { 0 0 }
t "" 5 "" { 0 1 }
"""


def flat(nested):
    return np.concatenate(jax.tree.leaves(nested))


def takes(solution):
    return [solution.probs[move % 2][move // 2][0] for move in range(4)]


def test_players_keep_their_types_in_a_centipede():
    # From the same game with chance dealing the types, solved by pygambit and by small steps.
    solution = q.solve(q.library.centipede(), TYPES)
    assert_allclose(takes(solution), [0.20834804, 0.24060509, 0.62699759, 0.88605408], atol=1e-8)
    assert isinstance(solution.probs[0], tuple)
    assert_allclose(solution.outcomes[:2], [0.20834804, 0.79165196 * 0.24060509], atol=1e-8)
    data = q.read_experiment("mckelvey_palfrey_1992")[0]
    assert_allclose(q.loglik(TYPES, data), -419.492313, atol=1e-6)


def test_subjects_follow_their_own_moves_and_the_strategy_method_selects_nobody():
    tree = q.library.centipede()
    low, high = [0.40081202, 0.52022681], [0.01588406, 0.69200595]
    moves = {"role": ["1"] * 3, "infoset": ["1", "2", "1"], "subject": [7, 7, 7]}
    data = q.Observations.from_choices(tree, ["pass", "take", "take"], **moves)
    expected = np.log(np.mean([(1 - a) * b * a for a, b in (low, high)]))
    assert_allclose(q.loglik(TYPES, data), expected, atol=1e-7)
    late = q.Observations(tree, (([0, 0], [1, 0]), ([0, 0], [0, 0])), strategy_method=True)
    assert_allclose(np.exp(q.loglik(TYPES, late)), 0.60611638, atol=1e-8)


@pytest.mark.slow
def test_types_in_poker_are_a_deal_by_chance():
    """Each player's type is dealt first, and its payoffs are multiplied by its λ."""
    lams, weights, root = [1.0, 6.0], [0.3, 0.7], random_tree(11)

    def dealt(node, types):
        if isinstance(node, q.Chance):
            return q.Chance({a: (p, dealt(n, types)) for a, (p, n) in node.children.items()})
        if isinstance(node, q.Move):
            children = {a: dealt(child, types) for a, child in node.children.items()}
            return q.Move(node.player, children, (node.infoset, types[node.player]))
        return tuple(np.multiply(node, np.take(lams, types)))

    deal = {t: (np.prod(np.take(weights, t)), dealt(root, t)) for t in np.ndindex(2, 2)}
    assert q.TreeGame(root).looks_ahead
    whole = q.solve(q.TreeGame(q.Chance(deal)), q.Logit(1.0)).outcomes.reshape(4, -1).sum(0)
    mixed = q.solve(q.TreeGame(root), q.Logit(q.Types(lams, weights)))
    assert_allclose(mixed.outcomes, whole, atol=1e-11)


@pytest.mark.parametrize("seed", [1, 4])
def test_random_trees_follow_a_small_step_tracer(seed):
    root = random_tree(seed, players=2 + seed % 2)
    tree = q.TreeGame(root, players=range(2 + seed % 2))
    payoffs = np.random.default_rng(seed).random((40, *tree.payoffs.shape))
    ours = jax.jit(jax.vmap(lambda table: q.solve(tree.with_payoffs(table), q.Logit(15.0))))(
        payoffs
    )
    assert_allclose(np.hstack(ours.play.probs), Reference(root).trace(payoffs, 15.0), atol=1e-9)


def test_beliefs_survive_underflow():
    tree = parse_efg(UNDERFLOW)
    for lam in (1e4, 1e6):
        solution = q.solve(tree, q.Logit(lam))
        assert_allclose(flat(solution.log_probs), lam * np.array([0, -0.9, -1, 0, -0.4]), atol=1e-8)
        assert_allclose(solution.beliefs[1][0], [1, 0])
        assert_allclose(solution.payoffs[1][0], [0.4, 0])


def test_a_chance_of_zero():
    def answer(gain, infoset):
        return q.Move("A", {"a": (gain,), "b": (0,)}, infoset)

    def solved(chance):
        unseen = q.Chance({"x": (0.9, answer(1, "never")), "y": (0.1, answer(3, "never"))})
        branches = {"in": (1 - chance, answer(1, 0)), "rare": (chance, answer(9, 0))}
        return q.solve(q.TreeGame(q.Chance(branches | {"out": (0, unseen)})), q.Logit(1.0))

    # As in Gambit, the nodes of a set that is never reached count equally.
    assert_allclose(flat(solved(0.0).beliefs), [1, 0, 0.5, 0.5])
    assert_allclose(flat(solved(0.0).payoffs), [1, 0, 2, 0])
    slope = jax.grad(lambda chance: solved(chance).payoffs[0][0][0])
    assert np.isfinite(slope(0.0))
    assert_allclose(slope(0.25), 8)


def test_kuhn_poker_is_the_agent_equilibrium():
    tree = poker()
    solution = q.solve(tree, q.Logit(2.5))
    assert_allclose(solution.probs[1][tree.names.points[1].index("2 after a bet")][1], 0.9994, 1e-4)


def test_a_deep_tree_is_backward_induction():
    moves, rng = 1500, np.random.default_rng(0)
    payoffs = rng.random((moves + 1, 2))
    tree = parse_efg(efg_text(q.library.centipede(moves, growth=1).with_payoffs(payoffs)))
    onward, expected = payoffs[-1], []
    for move in reversed(range(moves)):
        expected.append(take := 1 / (1 + np.exp(3 * (onward - payoffs[move])[move % 2])))
        onward = take * payoffs[move] + (1 - take) * onward
    probs = q.solve(tree, q.Logit(3.0)).probs
    assert_allclose([probs[m % 2][m // 2][0] for m in range(moves)], expected[::-1], atol=1e-12)


def test_the_program_does_not_grow_with_the_tree():
    def operations(cards):
        return jax.jit(q.solve).lower(poker(cards), q.Logit(3.0)).as_text().count("stablehlo.")

    assert operations(30) < operations(3)


def test_the_reduced_strategic_form():
    game = q.library.centipede().strategic_form()
    assert game.names.strategies[0] == ("take", "pass-take", "pass-pass")
    assert_allclose(game.payoffs[0], [[0.4, 0.4, 0.4], [0.2, 1.6, 1.6], [0.2, 0.8, 6.4]])
    kuhn = poker().strategic_form()
    assert kuhn.sizes == (27, 64)
    passive = kuhn.names.strategies[0].index("check-fold-check-fold-check-fold")
    assert_allclose(kuhn.payoffs[0][passive].min(), -1)


def test_payoffs_on_inner_nodes_and_actions_in_any_order():
    left = q.Move("B", {"x": (1, 2, 0), "y": (3, 4, 0)}, "same", payoffs=(10, 0, 1))
    tree = q.TreeGame(
        q.Move("A", {"l": left, "r": q.Move("B", {"y": (7, 8, 0), "x": (5, 6, 0)}, "same")})
    )
    assert_allclose(tree.payoffs, [[11, 2, 1], [13, 4, 1], [5, 6, 0], [7, 8, 0]])
    assert q.solve(tree, q.Logit(1.0)).probs[2] == ()


def forgetful():
    again = q.Move("A", {"x": (1,), "y": (0,)}, "what did I do")
    return q.Move("A", {"l": again, "r": again})


def doubling(depth):
    node = (0, 0)
    for _ in range(depth):
        node = q.Chance({"a": (0.5, node), "b": (0.5, node)})
    return node


@pytest.mark.parametrize(
    ("root", "message"),
    [
        (forgetful(), "imperfect recall: at information set 'what did I do', player 'A'"),
        (q.Move(1, {"on": q.Move(1, {"on": (1,), "off": (0,)}, 0), "off": (0,)}, 0), "recall"),
        (q.Chance({"a": (0.5, (1,)), "b": (0.6, (0,))}), "sum to 1"),
        (q.Move("A", {"a": (1, 2), "b": (1,)}), "some leaves have 1 payoffs"),
        (q.Move("A", {"a": (1, np.nan)}), "finite"),
        (q.Move("A", {"a": "win"}), "a payoff for each player"),
        (
            q.Move("A", {"a": q.Move("B", {"x": (0, 0)}, 1), "b": q.Move("B", {"y": (0, 0)}, 1)}),
            "at another",
        ),
        (doubling(60), "over 200,000 nodes"),
    ],
)
def test_bad_trees_are_refused(root, message):
    with pytest.raises(ValueError, match=message):
        q.TreeGame(root)


@pytest.mark.slow
def test_simulated_plays_flow_down_the_tree_and_select_types():
    tree = q.library.centipede()
    (data,) = q.simulate(TYPES, q.design(tree, 40_000), seed=1)
    (first, third), (second, fourth) = data.counts
    assert [first.sum(), second.sum(), third.sum(), fourth.sum()] == [
        20_000,
        first[1],
        second[1],
        third[1],
    ]
    assert_allclose(third[0] / third.sum(), 0.62699759, atol=0.01)
    (asked,) = q.simulate(TYPES, q.design(tree, 40_000, strategy_method=True), seed=1)
    assert_allclose(asked.counts[0][1], np.array([0.60611638, 0.39388362]) * 20_000, atol=200)
    (again,) = q.simulate(TYPES, q.Observations(tree, data.counts), seed=2)
    assert again.counts[0][0].sum() == 20_000
    assert again.counts[0][0][1] == again.counts[1][0].sum()


def test_counts_by_name_and_by_leaf():
    tree = signalling()
    named = {"B": {"quiche": {"duel": 3}, "beer": {"leave": 5, "duel": 1}}, "A": [[4, 1], [2, 2]]}
    by_leaf = q.Observations.from_leaves(tree, [0, 4, 1, 0, 1, 1, 2, 0])
    assert_allclose(flat(q.Observations(tree, named).counts), flat(by_leaf.counts))


@pytest.mark.slow
def test_every_sample_tree(shared):
    answers = json.loads((shared / "efg/answers.json").read_text())
    for name, answer in answers.items():
        if not answer["perfect_recall"]:
            with pytest.raises(ValueError, match="imperfect recall"):
                q.read_efg(shared / "efg" / name)
            continue
        tree = q.read_efg(shared / "efg" / name)
        assert list(map(list, tree.points)) == answer["shape"]
        for each in answer["solutions"]:
            ours = q.solve(tree, q.Logit(each["lam"]))
            assert_allclose(
                flat(ours.probs), jax.tree.leaves(each["probs"]), 1e-6, 1e-300, err_msg=name
            )
        jax.clear_caches()


def test_a_tree_prints_the_names_and_numbers_that_data_use():
    late = q.Move("B", {"l": (1, 2), "r": (3, 4.5)}, "late")
    tree = q.TreeGame(q.Move("A", {"out": (0, 0), "in": q.Chance({"x": (1.0, late)})}))
    assert str(tree).splitlines() == [
        "A at infoset 1",
        "  out: leaf 1 pays 0, 0",
        "  in: chance",
        "    1: B at infoset late",
        "      l: leaf 2 pays 1, 2",
        "      r: leaf 3 pays 3, 4.5",
    ]
    assert str(q.library.centipede(100)).endswith("and 81 more nodes")
