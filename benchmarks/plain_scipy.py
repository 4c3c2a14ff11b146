"""What one would write in NumPy and SciPy for the jobs that no package does.

These take whichever equilibrium or local maximum they reach, and check no input.
"""

import numpy as np
from scipy import integrate, optimize, special

HERMITE = special.roots_hermitenorm(40)


def logit(lams, weights):
    return lambda payoffs: weights @ special.softmax(np.outer(lams, payoffs), 1)


def gamma_logit(shape, scale):
    nodes, weights = special.roots_genlaguerre(64, shape - 1)
    return logit(scale * nodes, weights / weights.sum())


def probit(lam):
    def response(payoffs):
        leads = lam * (payoffs[:, None] - payoffs[None])
        terms = special.ndtr(leads[..., None] + HERMITE[0]).prod(1) / special.ndtr(HERMITE[0])
        return terms @ HERMITE[1] / HERMITE[1].sum()

    return response


def cauchy(lam):
    def response(payoffs):
        def density(level):
            draws = level - lam * payoffs
            below = 0.5 + np.arctan(draws) / np.pi
            return below.prod() / below / (np.pi * (1 + draws**2))

        return integrate.quad_vec(density, -np.inf, np.inf, epsabs=1e-10)[0]

    return response


def solve(table, response, start=None):
    start = np.full(len(table), 1 / len(table)) if start is None else start
    return optimize.root(lambda x: response(table @ x) - x, start, tol=1e-11).x


def equilibria(table, response, starts=256):
    points = np.random.default_rng(0).dirichlet(np.full(len(table), 0.5), starts)
    found = [solve(table, response, start) for start in points]
    return np.unique(
        [x.round(6) for x in found if abs(response(table @ x) - x).max() < 1e-9], axis=0
    )


def dynamics(table, response, start, times):
    def velocity(x, _):
        return response(table @ x) - x

    return integrate.odeint(velocity, start, times, rtol=1e-11, atol=1e-11)


def homogeneous_lambda(lams, gaps):
    scaled = np.outer(gaps, lams)
    right, wrong = (special.logsumexp(special.log_expit(z), 1) for z in (scaled, -scaled))
    return (right - wrong) / gaps


def homogeneous_probit_lambda(lams, gaps):
    log_error = special.logsumexp(special.log_ndtr(-np.outer(gaps, lams) / 2**0.5), 1)
    return -special.ndtri_exp(log_error - np.log(len(lams))) * 2**0.5 / gaps


def loglik(response, tables, counts):
    probs = [response(table @ solve(table, response)) for table in tables]
    return np.sum(counts * np.log(probs))


def two_types(theta):
    return logit(np.exp(theta[:2]), special.expit([theta[2], -theta[2]]))


def gamma(theta):
    return gamma_logit(*np.exp(theta))


def fit(family, starts, tables, counts):
    """The highest log-likelihood from these starts, and where it is."""
    climbs = [
        optimize.minimize(lambda t: -loglik(family(t), tables, counts), start, tol=1e-4)
        for start in starts
    ]
    best = min(climbs, key=lambda climb: climb.fun)
    return -best.fun, best.x


def bootstrap(family, estimate, tables, counts, replications):
    rng, sizes = np.random.default_rng(0), counts.sum(1).astype(int)
    return [
        fit(family, [estimate], tables, rng.multinomial(sizes, counts / sizes[:, None]))[1]
        for _ in range(replications)
    ]


def simulate(tables, lams, subjects, rounds):
    rng, response = np.random.default_rng(0), logit(lams, np.full(len(lams), 1 / len(lams)))
    own = np.repeat(rng.choice(lams, subjects), rounds)
    utilities = [np.outer(own, table @ solve(table, response)) for table in tables]
    return [(u + rng.gumbel(size=u.shape)).argmax(1) for u in utilities]
