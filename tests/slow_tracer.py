"""A small-step logit tracer in NumPy that shares no code or coordinates with quantal."""

import numpy as np


def random_games(seed, count, shape, num_types, max_lam=1000.0):
    """Payoff tables (one if `shape` has one entry) and equally weighted types, lane first."""
    rng = np.random.default_rng(seed)
    table_shape = shape if len(shape) == 2 else shape * 2
    tables = [rng.random((count, *table_shape)) for _ in shape]
    top = max_lam ** rng.random((count, 1))
    shares = np.hstack([np.ones((count, 1)), 0.01 ** rng.random((count, num_types - 1))])
    return tables, top * shares


def _block_matrix(tables):
    if len(tables) == 1:
        return tables[0], [slice(None)]
    count, rows, cols = tables[0].shape
    matrix = np.zeros((count, rows + cols, rows + cols))
    matrix[:, :rows, rows:] = tables[0]
    matrix[:, rows:, :rows] = tables[1].transpose(0, 2, 1)
    return matrix, [slice(rows), slice(rows, None)]


def _linearise(matrix, blocks, shares, point, border):
    """Play, residual and bordered Jacobian of y = t M x(y), for point = (y, t)."""
    y, t = point[:, :-1], point[:, -1]
    size = y.shape[1]
    x, slope = np.empty_like(y), np.zeros_like(matrix)
    for block in blocks:
        scaled = shares[:, :, None] * y[:, None, block]
        by_type = np.exp(scaled - scaled.max(-1, keepdims=True))
        by_type /= by_type.sum(-1, keepdims=True)
        x[:, block] = by_type.mean(1)
        weighted = by_type * shares[:, :, None] / shares.shape[1]
        diagonal = weighted.sum(1)[:, :, None] * np.eye(by_type.shape[-1])
        slope[:, block, block] = diagonal - weighted.transpose(0, 2, 1) @ by_type
    payoffs = (matrix @ x[:, :, None])[:, :, 0]
    jacobian = np.empty((len(y), size + 1, size + 1))
    jacobian[:, :-1, :-1] = np.eye(size) - t[:, None, None] * (matrix @ slope)
    jacobian[:, :-1, -1] = -payoffs
    jacobian[:, -1] = border
    return x, y - t[:, None] * payoffs, jacobian


def _newton(matrix, blocks, shares, point, border, iterations):
    for _ in range(iterations):
        x, residual, jacobian = _linearise(matrix, blocks, shares, point, border)
        right = np.zeros((*point.shape, 2))
        right[:, :-1, 0], right[:, -1, 1] = -residual, 1.0
        step, tangent = np.linalg.solve(jacobian, right).transpose(2, 0, 1)
        point = point + step
    tangent = tangent / np.linalg.norm(tangent, axis=1, keepdims=True)
    return point, x, tangent, np.linalg.norm(step, axis=1), np.linalg.slogdet(jacobian)[0]


def trace(tables, lams, fineness=1.0):
    """Principal-branch probabilities (populations side by side) and the folds passed."""
    matrix, blocks = _block_matrix(tables)
    for block in blocks:
        matrix = matrix.copy()
        matrix[:, block] -= matrix[:, block].mean(1, keepdims=True)
    target = lams.max(1)
    shares = lams / target[:, None]
    point = np.zeros((len(matrix), matrix.shape[1] + 1))
    forward = np.zeros_like(point)
    forward[:, -1] = 1.0
    tangent = _newton(matrix, blocks, shares, point, forward, 1)[2]
    length, folds = np.full(len(point), 0.01), np.zeros(len(point), int)
    live = np.arange(len(point))
    for _ in range(200_000):
        if not live.size:
            break
        here, heading = point[live], tangent[live]
        step = np.minimum(length[live], (0.1 + 0.02 * here[:, -1]) / fineness)
        # Close in on the target from below, so that the first crossing is the one found.
        left = target[live] - here[:, -1]
        step = np.minimum(step, 0.9 * left / np.maximum(heading[:, -1], 1e-300))
        guess = here + step[:, None] * heading
        there, _, turned, error, sign = _newton(
            matrix[live], blocks, shares[live], guess, heading, 3
        )
        strain = fineness * np.maximum(
            np.linalg.norm(turned - heading, axis=1) / 0.03,
            np.sqrt(np.linalg.norm(there - guess, axis=1) / 0.01),
        )
        good = (strain < 1) & (error < 1e-6) & (sign > 0) & (there[:, -1] < target[live])
        moved = live[good]
        folds[moved] += (turned[good, -1] > 0) != (heading[good, -1] > 0)
        point[moved], tangent[moved] = there[good], turned[good]
        length[live] = step * np.where(good, 0.8 / np.maximum(strain, 0.5), 0.5)
        live = live[target[live] - point[live, -1] > 1e-6 * target[live]]
    assert not live.size, "the slow tracer stalled"
    point[:, -1] = target
    return _newton(matrix, blocks, shares, point, forward, 5)[1], folds
