"""What `fit` returns."""

import math
from collections.abc import Iterator
from typing import Any

import equinox as eqx
import jax
import numpy as np
from jaxtyping import Array, Bool, Float, Int
lazy import pandas as pd
lazy from scipy import special

from quantal import text
from quantal.agents.distributions import Types
from quantal.arrays import fetched
from quantal.behaviour.model import as_model, behaviour_of
from quantal.data.sample import Place
from quantal.equilibrium.solution import Play, Solution
from quantal.estimation.coordinates import named_tastes
from quantal.estimation.errors import LIMIT, NOTES
from quantal.estimation.problem import Options
from quantal.parameters import any_traced
from quantal.status import FAILURES, Status

_MAX_PRINTED_ROWS = 150
# Degrees of freedom from which two standard errors cover 95%.
NEARLY_NORMAL = 60


class Solutions(eqx.Module):
    """The fitted equilibria, as a sequence with one `Solution` for each game."""

    joined: Solution
    """Its play has every strategy of every game, and the rest has an entry for each game."""
    places: tuple[Place, ...] = eqx.field(static=True)

    def __len__(self) -> int:
        return len(self.places)

    def __getitem__(self, index: int | slice) -> Any:
        if isinstance(index, slice):
            return [self[row] for row in range(len(self))[index]]
        place, traced = self.places[index], any_traced(self.joined)
        joined = self.joined if traced else jax.tree.map(np.asarray, self.joined)

        play = Play(*(place.form.split(array[..., place.span]) for array in joined.play))
        rest = joined.ok, joined.status, joined.residual, joined.folds, joined.bifurcations
        rest = jax.tree.map(lambda array: array[..., index], rest)
        solution = Solution(play, *rest, form=place.form, labels=place.labels)
        return solution if traced else jax.device_put(solution)

    def __iter__(self) -> Iterator[Solution]:
        return map(self.__getitem__, range(len(self)))


class Fit(eqx.Module, text.Printable):
    """An estimate. Print it for a table.

    `model` holds the estimates, and `std_errors` is shaped like it, with NaN where a parameter is
    fixed, on a boundary or not identified. `loglik` is `Σ n log x`. `ok` is false when there is no
    finite, identified estimate, and `status` says more. `estimates`, `errors` and `covariance`
    follow `names`, which also list each distribution's mean. So do `degrees_of_freedom`, for the t
    distribution that goes with a clustered error, and `design_effects`, each variance as a multiple
    of the Hessian's.
    """

    model: Any
    loglik: Float[Array, ""]
    solutions: Solutions
    ok: Bool[Array, ""]
    status: Status
    std_errors: Any
    estimates: Float[Array, " names"]
    errors: Float[Array, " names"]
    covariance: Float[Array, "names names"]
    notes: Int[Array, " names"]
    gradient_norm: Float[Array, ""]
    steps: Int[Array, ""]
    observed: Float[Array, " strategies"]
    log_prob_slopes: Float[Array, "strategies d"]
    posterior: tuple[Array, ...] | None
    """Each subject's chance of each kind, and that kind's λ; then each taste of each kind."""
    degrees_of_freedom: Float[Array, " names"]
    design_effects: Float[Array, " names"] | None
    names: tuple[str, ...] = eqx.field(static=True)
    num_parameters: int = eqx.field(static=True)
    options: Options = eqx.field(static=True, default=Options((), None, False))
    subject_names: tuple = eqx.field(static=True, default=())
    num_subjects: int | None = eqx.field(static=True, default=None)
    num_clusters: int = eqx.field(static=True, default=0)

    @property
    def places(self) -> tuple[Place, ...]:
        return self.solutions.places

    @property
    def num_choices(self) -> float:
        return float(np.asarray(self.observed).sum())

    @property
    def sample(self) -> str:
        """How many choices, games and subjects the fit used."""
        games = len({place.game for place in self.places})
        return text.sample(self.num_choices, self.num_subjects, games)

    @property
    def aic(self) -> float:
        return 2 * self.num_parameters - 2 * float(self.loglik)

    @property
    def bic(self) -> float:
        return self.num_parameters * math.log(self.num_choices or math.nan) - 2 * float(self.loglik)

    @property
    def failed(self) -> Any:
        """Whether the search broke down or stopped short, so that its numbers mean nothing."""
        failed = np.isin(self.status.name, FAILURES)
        return failed if failed.ndim else bool(failed)

    def refuse_if_failed(self, wanted: str) -> None:
        if self.failed:
            raise ValueError(f"the fit failed ({self.status}), so it gives no {wanted}")

    @property
    def has_sandwich_errors(self) -> bool:
        return (
            self.options.cluster is not None or behaviour_of(as_model(self.model)).uses_frequencies
        )

    @property
    def kind_of_errors(self) -> str:
        if self.options.cluster:
            return f"clustered by {text.printable(self.options.cluster)} ({self.num_clusters})"
        if self.has_sandwich_errors:
            return "allowing for noise in the observed frequencies"
        return "from the Hessian"

    def _populations(self) -> list[np.ndarray]:
        observed = np.asarray(self.observed)
        return [observed[span] for place in self.places for span in place.spans]

    @property
    def uniform_loglik(self) -> float:
        """The log-likelihood of choosing at random."""
        return -sum(float(n.sum()) * math.log(len(n)) for n in self._populations())

    @property
    def saturated_loglik(self) -> float:
        """That of predicting each game's frequencies exactly. Types that persist can beat it."""
        return sum(float(n[n > 0] @ np.log(n[n > 0] / n.sum())) for n in self._populations())

    def parameter_rows(self) -> list[tuple[str, float, float, str]]:
        """Name, estimate, standard error and note. A search limit is no estimate, so is NaN."""
        values, notes = np.asarray(self.estimates), np.asarray(self.notes)
        values = np.where((notes == LIMIT) & np.isfinite(values), np.nan, values)
        return list(
            zip(
                self.names,
                values.tolist(),
                self.errors.tolist(),
                map(self._note, range(len(notes))),
                strict=True,
            )
        )

    def _note(self, row: int) -> str:
        if self.failed:
            return f"failed: {self.status.name}"
        notes = [NOTES[np.asarray(self.notes)[row]]]
        degrees = np.asarray(self.degrees_of_freedom)[row]
        if np.isfinite(np.asarray(self.errors)[row]) and degrees < NEARLY_NORMAL:
            reach = special.stdtrit(float(degrees), 0.975)
            notes.append(f"95% is {reach:.2f} errors (t, {degrees:.1f} df)")
        for name, origin in as_model(self.model).origins.items():
            if self.names[row] == f"effects.{name}":
                notes.append(f"lam is at {name} = {origin:.12g}")
        return "; ".join(filter(None, notes))

    def play_table(self) -> tuple[list[str], list[tuple]]:
        # The columns and rows of `predictions`. Games of many points add a column that names them.
        observed, probs = fetched((self.observed, self.solutions.joined.probs))
        told_by = sorted({place.form.told_by for place in self.places} - {""})
        rows: list = []
        for place in self.places:
            for point, span in zip(place.form.listed(place.labels), place.spans, strict=True):
                where = [point.name * (each == place.form.told_by) for each in told_by]
                columns = (
                    observed[span],
                    observed[span] / (observed[span].sum() or np.nan),
                    probs[span],
                )
                entries = zip(point.actions, *(each.tolist() for each in columns), strict=True)
                rows += [(place.name, point.player, *where, *entry) for entry in entries]
        return ["game", "player", *told_by, "strategy", "count", "observed", "predicted"], rows

    def to_frame(self) -> pd.DataFrame:
        """The parameters, one to a row."""
        return _frame(self.parameter_rows(), "parameter estimate std_error note").set_index(
            "parameter"
        )

    def predictions(self) -> pd.DataFrame:
        """Observed against predicted play."""
        columns, rows = self.play_table()
        frame = pd.DataFrame(rows, columns=columns)
        return frame.assign(status=self.status.name) if self.failed else frame

    def subjects(self) -> pd.DataFrame:
        """Each subject's posterior: the mean and standard deviation of its λ, or of its level, and
        of each taste; and its chance of each type, where there are finitely many.
        """
        self.refuse_if_failed("posterior")
        if self.posterior is None:
            raise ValueError("there is no posterior: it needs types, and data that name subjects")
        (chances, lams, *tastes), model = map(np.asarray, self.posterior), as_model(self.model)
        behaviour, columns = behaviour_of(model), {}

        def moments(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
            mean = (chances * values).sum(1)
            return mean, np.sqrt((chances * (values - mean[:, None]) ** 2).sum(1))

        columns[behaviour.kind_name], columns["sd"] = moments(lams)
        counts = [getattr(each, "num_types", 0) for each in behaviour.populations if each]
        if counts and all(counts):
            by_type = chances.reshape(len(chances), max(counts), -1).sum(2)
            columns |= {f"type{number}": each for number, each in enumerate(by_type.T)}
        for (name, taste), values in zip(named_tastes(model), tastes, strict=True):
            columns[name], columns[f"{name}_sd"] = moments(values)
            if isinstance(taste, Types):
                nearest = abs(values[:, None] - np.asarray(taste.values)).argmin(1)
                for number in range(taste.num_types):
                    columns[f"{name}_type{number}"] = chances[:, nearest == number].sum(1)
        return pd.DataFrame(columns, pd.Index(self.subject_names, name="subject"))

    def to_latex(self) -> str:
        """A `tabular` of the parameters."""
        rows = [
            (name, text.number(value, 4), text.number(error, 3), note)
            for name, value, error, note in self.parameter_rows()
        ]
        rows.append(("log-likelihood", f"{self.loglik:.2f}", "", ""))
        rows.append(("choices", "", "", self.sample))
        if self.status.name != "ok":
            rows.append(("status", "", "", self.status.name))
        lines = [" & ".join(map(text.latex, row)) + r" \\" for row in rows]
        head = [
            r"\begin{tabular}{lrrl}",
            r"\hline",
            r"Parameter & Estimate & Std. error & \\",
            r"\hline",
        ]
        return "\n".join([*head, *lines, r"\hline", r"\end{tabular}"])

    def __str__(self) -> str:
        if any_traced(self) or np.ndim(self.ok):
            return repr(self)
        benchmarks = f"uniform play {self.uniform_loglik:.2f}"
        if not self.options.persistent:
            benchmarks += f", saturated {self.saturated_loglik:.2f}"
        steps = text.counted(int(self.steps), "step")
        facts = [
            ("log-likelihood", f"{self.loglik:.6f} ({benchmarks})"),
            ("choices", self.sample),
            ("standard errors", self.kind_of_errors),
            ("search", f"{steps}, gradient norm {text.number(self.gradient_norm, 2)}"),
        ]
        columns, play = self.play_table()
        shown = [
            (*row[:-2], *("-" if np.isnan(share) else f"{share:.3f}" for share in row[-2:]))
            for row in play[:_MAX_PRINTED_ROWS]
        ]
        sections = [
            text.table(("parameter", "estimate", "std. error", ""), self.parameter_rows()),
            text.table(("status", str(self.status)), facts),
            text.table(columns, shown),
        ]
        if len(play) > len(shown):
            sections.append(f"{len(play) - len(shown)} more rows are in predictions()")
        return "\n\n".join(sections)


def _frame(rows: list, columns: str) -> pd.DataFrame:
    return pd.DataFrame(rows, columns=columns.split())
