import itertools

import quantal as q


def signalling():
    """Beer and quiche."""

    def sender(strong):
        def answers(meal):
            liked = float((meal == "beer") == strong)
            return q.Move("B", {"duel": (liked, 1 - strong), "leave": (liked + 2, strong)}, meal)

        return q.Move("A", {meal: answers(meal) for meal in ("beer", "quiche")}, str(strong))

    return q.TreeGame(q.Chance({"strong": (0.9, sender(True)), "weak": (0.1, sender(False))}))


def poker(cards=3):
    """Kuhn's, which has 55 nodes with three cards and 109 with four."""

    def hand(mine, yours):
        win = 1 if mine > yours else -1
        second = q.Move(1, {"fold": (-1, 1), "call": (2 * win, -2 * win)}, f"{mine} after a bet")
        checked = q.Move(2, {"check": (win, -win), "bet": second}, f"{yours} after a check")
        raised = q.Move(2, {"fold": (1, -1), "call": (2 * win, -2 * win)}, f"{yours} after a bet")
        return q.Move(1, {"check": checked, "bet": raised}, str(mine))

    deals = list(itertools.permutations(range(cards), 2))
    return q.TreeGame(q.Chance({deal: (1 / len(deals), hand(*deal)) for deal in deals}))
