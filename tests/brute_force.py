"""Likelihoods by grids and adaptive quadrature, sharing no code with quantal."""

import itertools

import numpy as np
from scipy import integrate, optimize, special


def two_types(gaps, counts, low, high, share):
    """`counts` is (games, 2) for totals, or (subjects, games, 2) for subjects who keep a type."""
    low, high, share = (np.asarray(each, float)[..., None] for each in (low, high, share))
    logs = [special.log_expit(lam[..., None] * np.outer(gaps, [1, -1])) for lam in (low, high)]
    if counts.ndim == 3:
        first, second = (np.einsum("...gj,sgj->...s", each, counts) for each in logs)
        factors = 1
    else:
        first, second = (each.reshape(*each.shape[:-2], -1) for each in logs)
        factors = counts.ravel()
    with np.errstate(divide="ignore"):
        return (np.logaddexp(first + np.log(share), second + np.log1p(-share)) * factors).sum(-1)


class TwoTypes:
    """The likelihood on a grid of sorted types, and Nelder-Mead from its best points."""

    def __init__(self, gaps, counts):
        self.gaps, self.counts = np.asarray(gaps), np.asarray(counts, float)
        self.lams = np.r_[0, np.geomspace(0.02 / max(gaps), 40 / min(gaps), 44), 1e6 / max(gaps)]
        self.shares = np.r_[0, special.expit(np.linspace(-7, 7, 29)), 1]
        low, high = (self.lams[each][:, None] for each in np.triu_indices(len(self.lams)))
        self.points = np.stack(np.broadcast_arrays(low, high, self.shares)).reshape(3, -1)
        self.heights = two_types(self.gaps, self.counts, *self.points)

    def values(self, name):
        low, high, share = self.points
        mean = share * low + (1 - share) * high
        return {"lam.values[0]": low, "lam.values[1]": high, "lam.weights[0]": share}.get(
            name, mean
        )

    def _best(self, decode, starts):
        def loss(point):
            return -two_types(self.gaps, self.counts, *decode(*point))

        starts = starts[:, np.argsort(loss(starts))[[0, 3, 12]]]
        with np.errstate(all="ignore"):
            found = [optimize.minimize(loss, x, method="Nelder-Mead", tol=1e-6) for x in starts.T]
        return -np.nanmin([each.fun for each in found])

    def top(self):
        low, high, share = self.points
        starts = np.stack([low**0.5, high**0.5, np.arcsin(share**0.5)])
        return self._best(lambda a, b, c: (a * a, b * b, np.sin(c) ** 2), starts)

    def profile(self, name, value):
        """The best log-likelihood with one parameter held."""
        angles, roots = np.arcsin(self.shares**0.5)[1:-1], self.lams**0.5

        def held(a, b):
            s, t = np.sin(a) ** 2, np.sin(b) ** 2
            return {
                "lam.values[0]": (value + 0 * s, value + b * b, s),
                "lam.values[1]": (value * t, value + 0 * s, s),
                "lam.weights[0]": (b * b * s, b * b, value + 0 * s),
                "lam.mean": (value * t, value * (1 - s * t) / (1 - s), s),
            }[name]

        seconds = roots if name in ("lam.values[0]", "lam.weights[0]") else angles
        return self._best(held, np.stack(np.meshgrid(angles, seconds)).reshape(2, -1))


def density_profile(family, gaps, counts, means, widths):
    """The best log-likelihood of totals at each mean λ, among these relative widths."""
    log_ratio, step = np.linspace(-30, 25, 6000, retstep=True)
    widths, edge = widths[:, None], log_ratio + step / 2
    if family == "gamma":
        below = special.gammainc(widths**-2, np.exp(edge) / widths**2)
    else:
        below = special.ndtr((edge + widths**2 / 2) / widths)
    # The mass that lies left of the grid joins its first point, which plays at random.
    masses, stakes = np.diff(below, prepend=0), np.outer(np.exp(log_ratio), np.outer(gaps, [1, -1]))
    chances = np.array([masses @ special.expit(mean * stakes) for mean in means])
    return special.xlogy(np.ravel(counts), chances).sum(-1).max(1)


def subject_loglik(density, gaps, counts):
    """The log of the integral over a SciPy `density` of one subject's binary logit choices."""

    def height(log_lam):
        lam = np.exp(np.asarray(log_lam))
        logs = special.log_expit(lam[..., None, None] * np.outer(gaps, [1, -1]))
        return (logs * counts).sum((-1, -2)) + density.logpdf(lam) + log_lam

    low, high = np.log(np.clip(density.support(), 1e-300, 1e12))
    grid = np.linspace(low, high, 400_001)
    heights = height(grid)
    top = heights.max()
    bulk = grid[heights > top - 40]
    ends = np.clip([bulk[0] - 0.002, bulk[-1] + 0.002], low, high)
    breaks = np.unique(
        np.clip(grid[heights.argmax()] + np.sinh(np.linspace(-25, 25, 51)) / 1e9, *ends)
    )
    pieces = zip(np.r_[ends[0], breaks], np.r_[breaks, ends[1]], strict=True)
    mass = sum(integrate.quad(lambda x: np.exp(height(x) - top), *piece)[0] for piece in pieces)
    return top + np.log(mass)


def symmetric_branch(table, largest=60.0, step=0.004):
    """λ and log-probabilities along a symmetric game's principal branch, in small steps."""
    table, size = np.asarray(table, float), len(table)
    point, tangent, points = np.r_[np.zeros(size), 0], np.eye(size + 1)[-1], []
    centred = table - table.mean(0)
    while point[-1] < largest:
        assert point[-1] >= 0 and len(points) < 100_000, "the steps have left the branch"
        for _ in range(3):
            x = special.softmax(point[:-1])
            slope = np.eye(size) - point[-1] * centred @ (np.diag(x) - np.outer(x, x))
            jacobian = np.vstack([np.c_[slope, -centred @ x], tangent])
            point = point - np.linalg.solve(
                jacobian, np.r_[point[:-1] - point[-1] * centred @ x, 0]
            )
        tangent = np.linalg.solve(jacobian, np.eye(size + 1)[-1])
        tangent /= np.linalg.norm(tangent)
        points.append(point)
        point = point + tangent * step * (1 + np.abs(point).max() / 4)
    points = np.array(points)
    return points[:, -1], special.log_softmax(points[:, :-1], 1)


def best_on_branch(curve, counts, grid):
    """The best log-likelihood among a branch's points at each λ of the grid."""
    lams, heights = curve[0], curve[1] @ counts
    turns = np.r_[0, np.flatnonzero(np.diff(np.sign(np.diff(lams)))) + 1, len(lams) - 1]
    best = np.full(len(grid), -np.inf)
    for first, last in itertools.pairwise(turns):
        rows = np.arange(first, last + 1)[:: 1 if lams[last] > lams[first] else -1]
        best = np.maximum(best, np.interp(grid, lams[rows], heights[rows], -np.inf, -np.inf))
    return best
