"""Random trees, and an agent logit tracer in NumPy that works node by node and shares no code."""

import itertools

import numpy as np

import quantal as q


def random_tree(seed, depth=4, players=2, hidden=0.6, most=40):
    """With perfect recall: a player tells nodes apart by its own history and by what it saw."""
    rng, widths, count = np.random.default_rng(seed), {}, itertools.count()
    movers = rng.integers(-1, players, depth)
    movers[rng.integers(2)] = 0
    sees = rng.random((depth, players)) > hidden

    def grow(level, views):
        if level == depth or (level > 1 and rng.random() < 0.25) or next(count) > most:
            return tuple(rng.random(players))
        mover = int(movers[level])
        view = (level, views[mover]) if mover >= 0 else level
        width = widths.setdefault((mover, view), rng.choice([2, 2, 2, 3]))

        def child(action):
            noticed = [
                (level, action) if p == mover or sees[level, p] else 0 for p in range(players)
            ]
            return grow(level + 1, [(*a, b) for a, b in zip(views, noticed, strict=True)])

        if mover < 0:
            chances = rng.dirichlet(np.full(width, 3.0))
            return q.Chance({a: (chances[a], child(a)) for a in range(width)})
        return q.Move(mover, {a: child(a) for a in range(width)}, str(view))

    return grow(0, [()] * players)


class Reference:
    """For a batch of payoffs, `(games, leaves, players)`, on one tree of `Move`s and `Chance`s."""

    def __init__(self, root):
        self.root, self.sets = root, {}
        self._number(root)
        ordered = sorted(self.sets, key=lambda key: key[0])
        ends = np.cumsum([0, *(self.sets[key] for key in ordered)])
        self.spans = dict(zip(ordered, map(slice, ends[:-1], ends[1:], strict=True), strict=True))
        self.size = ends[-1]

    def _number(self, node):
        if isinstance(node, q.Move):
            self.sets.setdefault((node.player, node.infoset), len(node.children))
        for child in getattr(node, "children", {}).values():
            self._number(child[1] if isinstance(node, q.Chance) else child)

    def probs(self, y):
        odds = [
            np.exp(y[..., s] - y[..., s].real.max(-1, keepdims=True)) for s in self.spans.values()
        ]
        return np.concatenate([each / each.sum(-1, keepdims=True) for each in odds], -1)

    def values(self, x, payoffs):
        totals, reaches, leaves = np.zeros_like(x), np.zeros_like(x), itertools.count()

        def value(node, reach):
            if isinstance(node, q.Chance):
                return sum(p * value(child, reach * p) for p, child in node.children.values())
            if not isinstance(node, q.Move):
                return payoffs[:, None, next(leaves)]
            whole, first = 0, self.spans[node.player, node.infoset].start
            for action, child in enumerate(node.children.values(), first):
                onward = value(child, reach * x[..., action])
                totals[..., action] += reach * onward[..., node.player]
                reaches[..., action] += reach
                whole = whole + x[..., action, None] * onward
            return whole

        value(self.root, np.ones(x.shape[:-1]))
        return totals / reaches

    def _newton(self, point, border, payoffs):
        steps = point[:, None] + 1e-30j * np.eye(self.size + 1)[None]
        errors = steps[..., :-1] - steps[..., -1:] * self.values(
            self.probs(steps[..., :-1]), payoffs
        )
        jacobian = np.concatenate([1e30 * errors.imag.mT, border[:, None]], 1)
        right = np.zeros((*point.shape, 2))
        right[:, :-1, 0], right[:, -1, 1] = -errors.real[:, 0], 1
        step, tangent = np.linalg.solve(jacobian, right).transpose(2, 0, 1)
        tangent /= np.linalg.norm(tangent, axis=1, keepdims=True)
        return point + step, tangent, np.linalg.norm(step, axis=1), np.linalg.slogdet(jacobian)[0]

    def trace(self, payoffs, lam, longest=0.2):
        """Small steps along y = t × values(softmax y), to where t first reaches `lam`."""
        count, up = len(payoffs), np.tile(np.eye(self.size + 1)[-1], (len(payoffs), 1))
        point, tangent, _, _ = self._newton(0 * up, up, payoffs)
        length = np.full(count, longest)
        while len(rows := np.flatnonzero(point[:, -1] < lam - 1e-3)):
            rise = np.maximum(tangent[rows, -1], 1e-9)
            step = np.minimum(length[rows], (lam - point[rows, -1]) / rise)
            trial = point[rows] + step[:, None] * tangent[rows]
            for _ in range(2):
                trial, turned, error, sign = self._newton(trial, tangent[rows], payoffs[rows])
            good = (error < 1e-4) & (sign > 0) & ((turned * tangent[rows]).sum(1) > 0.998)
            point[rows[good]], tangent[rows[good]] = trial[good], turned[good]
            length[rows] = np.where(good, np.minimum(2 * length[rows], longest), step / 2)
            assert length.min() > 1e-12
        point[:, -1] = lam
        for _ in range(4):
            point = self._newton(point, up, payoffs)[0]
        return self.probs(point[:, :-1])
