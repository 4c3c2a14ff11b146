"""An audit's result, and what it amounts to in words."""

import dataclasses
import math

import numpy as np
import pandas as pd

from quantal import text
from quantal.behaviour.model import Model
from quantal.data.observations import Observations
from quantal.equilibrium.tracer import as_good_as_infinite
from quantal.estimation.problem import Options, arrange, pose, settings_for
from quantal.estimation.result import NEARLY_NORMAL, Fit
from quantal.estimation.simulate import chances
from quantal.inference.homogeneity.procedure import HYPOTHESIS
from quantal.inference.significance import TestResult
from quantal.parameters import replaced

SINGLE = "one lam"
# Log-likelihoods this close are tied: no search resolves less, and no reader would care.
_TIE = 1e-3
# Means further apart than this factor would be reported as different findings.
_SAME_MEAN = 1.25
# By the usual rule of thumb, a lead in AIC of less than this is no evidence.
_CLEAR_LEAD = 2
_LEVEL = 0.05
_MAX_PRINTED_ROWS = 60


@dataclasses.dataclass(frozen=True)
class Audit(text.Printable):
    """The audit's findings. Print it for the report."""

    fits: dict[str, Fit]
    by_game: pd.DataFrame
    comparison: pd.DataFrame
    means: pd.DataFrame
    """Each population's mean λ, its 95% profile interval, and the single λ as a share of it."""
    bounds: pd.DataFrame
    tests: list[TestResult]
    skipped: list[str]
    data: list[Observations] = dataclasses.field(repr=False)
    unit: str
    """What λ is per."""
    game_cluster: str | None = None
    """The column by which the errors in `by_game` are clustered."""

    def headline(self) -> list[str]:
        """The single λ with any doubt that people differ in it, their mean λ, and how sure."""
        opening = " ".join(filter(None, [self._single(), self._describe_doubt()]))
        return [opening, *self._mean(), *filter(None, [self._certainty()])]

    def findings(self) -> list[str]:
        """The headline, and then each test and caveat."""
        tests = [f"Test of {test}." for test in self.tests]
        unusable = [
            f"The fit of {name} {'failed' if fit.failed else 'has no estimate'} ({fit.status}), "
            "so it is no evidence."
            for name, fit in self.fits.items()
            if not fit.ok
        ]
        sample = f"Choices: {self.fits[SINGLE].sample}."
        details = [*tests, self._describe_prediction(), *unusable, *self.skipped]
        return [*self.headline(), *filter(None, [*details, self._describe_clusters()]), sample]

    @property
    def usable_comparison(self) -> pd.DataFrame:
        """The rows of `comparison` for the fits that are `ok`."""
        is_usable = [
            name in self.fits and bool(self.fits[name].ok) for name in self.comparison.index
        ]
        return self.comparison[is_usable]

    @property
    def _homogeneity_result(self) -> TestResult | None:
        return next((test for test in self.tests if test.hypothesis == HYPOTHESIS), None)

    def _describe_doubt(self) -> str:
        """Return the reason why a fitted distribution may not describe λ, if there is one."""
        result = self._homogeneity_result
        if result is None:
            return "Whether people differ in lam was not tested." if len(self.means) else ""
        if math.isnan(result.p_value):
            return (
                f"The audit cannot tell whether people differ in lam, because {result.method}. "
                "A distribution fitted to these data may describe that, and not lam."
            )
        return f"{result.caveat[0].upper()}{result.caveat[1:]}." if result.caveat else ""

    def _describe_prediction(self) -> str:
        scores = self.usable_comparison.held_out_shares.dropna()
        if not len(scores):
            return ""
        scores["uniform play"] = self.fits[SINGLE].uniform_loglik
        best = scores.index[scores >= scores.max() - _TIE]
        if len(best) > 1:
            outcome = f"a tie, at {scores.max():.3f}, of {', '.join(best)}"
        elif SINGLE in best or SINGLE not in scores:
            outcome = f"{best[0]} (log-likelihood {scores.max():.1f})"
        else:
            comparison = f"{scores.max():.1f}, against {scores[SINGLE]:.1f} for {SINGLE}"
            outcome = f"{best[0]} (log-likelihood {comparison})"
        return f"Best at predicting the shares in left-out games: {outcome}."

    def _describe_clusters(self) -> str:
        single = self.fits[SINGLE]
        if single.options.cluster is None:
            return "Standard errors and intervals take every choice to be independent."
        sentence = f"Standard errors are {single.kind_of_errors}"
        if single.options.cluster == "subject":
            return f"{sentence}, which ignores any dependence among subjects who play each other."
        if self.game_cluster != single.options.cluster:
            fallback = f"clustered by {self.game_cluster}" if self.game_cluster else "not clustered"
            sentence += f"; a single game has too few sessions, so its errors are {fallback}"
        return f"{sentence}."

    def _single(self) -> str:
        single = self.fits[SINGLE]
        if not single.ok:
            return "One lam for everyone has no estimate."
        _, _, error, note = single.parameter_rows()[0]
        details = [note]
        if math.isfinite(error):
            details = [f"standard error {text.number(error, 2)}"]
            if (degrees := float(single.degrees_of_freedom[0])) < NEARLY_NORMAL:
                details.append(f"{degrees:.1f} degrees of freedom")
        details.append(single.status.message * (single.status.name != "ok"))
        return (
            f"One lam for everyone is estimated at {text.number(single.model.lam, 3)} per "
            f"{self.unit} ({'; '.join(filter(None, details))})."
        )

    @property
    def depends_on_model(self) -> bool:
        """Whether the populations disagree about the mean λ."""
        means = self.means["mean"]
        is_open = means.isna() | np.isinf(self.means.upper)
        return bool(means.max() > _SAME_MEAN * means.min() or is_open.nunique() > 1)

    def _mean(self) -> list[str]:
        if self.means.empty:
            return []
        aic = self.comparison.aic[self.means.index]
        condition = (
            "If people differ in lam alone" if self._describe_doubt() else "If people differ"
        )
        if self.depends_on_model:
            ordered = self.means.sort_values("mean").iterrows()
            listed = ", ".join(f"{_briefly(row)} under {name}" for name, row in ordered)
            return [f"{condition}, their mean lam depends on the model: it is {listed}."]
        mean, lower, upper, ratio = self.means.loc[best := aic.fillna(np.inf).idxmin()]
        finding = f"the data do not bound their mean lam from above; it is at least {lower:.3g}"
        if math.isfinite(upper):
            interval = f"95% interval {lower:.3g} to {upper:.3g}"
            finding = f"their mean lam is {text.number(mean, 3)} ({interval})"
            finding += f", and the single lam is {ratio:.0%} of it" * math.isfinite(ratio)
        others = ", with which the other populations agree" * (len(aic) > 1)
        return [f"{condition}, {finding}, under {best}{others}."]

    def _certainty(self) -> str:
        clauses = []
        single = self.fits[SINGLE]
        result = self._homogeneity_result
        is_refused = result is not None and math.isnan(result.p_value)
        if result is not None and not is_refused:
            verdict = "reject" if result.p_value <= _LEVEL else "do not reject"
            absent_biases = " without biases" if result.caveat else ""
            clauses.append(
                f"the data {verdict} one lam for everyone{absent_biases} (p = {result.p_value:.2g})"
            )
        if len(self.means) and single.ok and not is_refused:
            above = int((self.means.lower > float(single.model.lam)).sum())
            which = f"{above} of {text.counted(len(self.means), 'population')}"
            clauses.append(f"the mean's 95% interval lies above the single lam under {which}")
        aic = self.usable_comparison.aic
        if (lead := aic.reindex(self.means.index).min() - aic.min()) > _CLEAR_LEAD:
            clauses.append(
                f"{aic.idxmin()} fits better than every population, by {lead:.1f} in AIC"
            )
        return f"How sure: {'; '.join(clauses)}." if clauses else ""

    def play(self) -> pd.DataFrame:
        """Each action's observed share, every model's prediction, and the branch's Nash limit."""
        frame = (
            self.fits[SINGLE].predictions().drop(columns=["predicted", "status"], errors="ignore")
        )
        for name, fit in self.fits.items():
            frame[name] = np.nan if fit.failed else np.asarray(fit.solutions.joined.probs)
        model = Model(self.fits[SINGLE].model.with_lam(None))
        bare, sample, layout = arrange(model, self.data, Options((), None, False))
        unit = pose(bare, sample, (), settings_for(model)).coordinates.lam_unit
        limit = replaced(
            bare,
            response=replaced(
                bare.response, lam=np.asarray(unit * as_good_as_infinite(unit.dtype))
            ),
        )
        return frame.assign(**{"Nash limit": np.exp(chances(limit, sample, layout).log_probs[0])})

    def tables(self) -> dict[str, pd.DataFrame]:
        estimates = pd.concat(
            {name: each.to_frame() for name, each in self.fits.items()}, names=["model"]
        )
        tables = {
            "One lam for each game": self.by_game,
            "Models": self.comparison.rename_axis("model").reset_index(),
            "Estimates": estimates.reset_index(),
            "Mean lam against the single lam": self.means.rename_axis("model").reset_index(),
            "95% bounds on every lam, for so many equal agents (Proposition 2)": self.bounds,
        }
        return {title: table for title, table in tables.items() if len(table)}

    def __str__(self) -> str:
        tables = []
        for title, table in self.tables().items():
            rows = table.head(_MAX_PRINTED_ROWS).itertuples(index=False)
            lines = [title, text.table(list(table), rows)]
            if len(table) > _MAX_PRINTED_ROWS:
                lines.append(f"{len(table) - _MAX_PRINTED_ROWS:,} more rows are in tables()")
            tables.append("\n".join(lines))
        return "\n\n".join(["\n".join(map(text.printable, self.findings())), *tables])


def _briefly(row: pd.Series) -> str:
    if math.isfinite(row["mean"]):
        return f"{row['mean']:.3g} ({row.lower:.3g} to {row.upper:.3g})".replace(
            "to inf", "or more"
        )
    return f"at least {row.lower:.3g}"
