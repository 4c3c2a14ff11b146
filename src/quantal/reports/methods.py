"""The paragraph of methods that an audit needs, with its references."""

from quantal.studies.findings import SINGLE, Audit
from quantal.version import __version__

_WORKS = {
    "Bell and McCaffrey, 2002": "Bell, R. M. and McCaffrey, D. F. (2002). Bias reduction in "
    "standard errors for linear regression with multi-stage samples. Survey Methodology 28.",
    "Camerer, Ho and Chong, 2004": "Camerer, C. F., Ho, T.-H. and Chong, J.-K. (2004). A cognitive "
    "hierarchy model of games. Quarterly Journal of Economics 119.",
    "Golman, 2011": "Golman, R. (2011). Homogeneity Bias in Models of Discrete Choice with "
    "Bounded Rationality.",
    "Kline and Santos, 2012": "Kline, P. and Santos, A. (2012). A score based approach to wild "
    "bootstrap inference. Journal of Econometric Methods 1.",
    "McKelvey and Palfrey, 1995": "McKelvey, R. D. and Palfrey, T. R. (1995). Quantal response "
    "equilibria for normal form games. Games and Economic Behavior 10.",
    "McKelvey and Palfrey, 1998": "McKelvey, R. D. and Palfrey, T. R. (1998). Quantal response "
    "equilibria for extensive form games. Experimental Economics 1.",
    "Rogers, Palfrey and Camerer, 2009": "Rogers, B. W., Palfrey, T. R. and Camerer, C. F. (2009). "
    "Heterogeneous quantal response equilibrium and cognitive hierarchies. Journal of Economic "
    "Theory 144.",
    "Stahl and Wilson, 1995": "Stahl, D. O. and Wilson, P. W. (1995). On players' models of other "
    "players: theory and experimental evidence. Games and Economic Behavior 10.",
    "Turocy, 2005": "Turocy, T. L. (2005). A dynamic homotopy interpretation of the logistic "
    "quantal response equilibrium correspondence. Games and Economic Behavior 51.",
}
_RIVALS = {
    "level-k": "quantal level-k (Stahl and Wilson, 1995)",
    "cognitive hierarchy": "a quantal cognitive hierarchy (Camerer, Ho and Chong, 2004)",
    "subjective": "two types who each take everyone to be like themselves (Rogers, Palfrey and "
    "Camerer, 2009)",
    "truncated": "two types, of which the lower ignores the higher (Rogers, Palfrey and Camerer, "
    "2009)",
    "risk aversion": "one λ with normally distributed relative risk aversion, in a utility that "
    "leaves each game's extreme payoffs as they are",
}


def methods(audit: Audit) -> tuple[str, list[str]]:
    """It says only what this audit did."""
    single, fits = audit.fits[SINGLE], audit.fits.values()
    noise = type(getattr(single.model, "draws", single.model)).__name__.lower()
    has_trees = any(place.form.told_by == "infoset" for place in single.places)
    rivals = [words for name, words in _RIVALS.items() if name in audit.fits]
    sentences = [
        f"We fitted {noise} quantal response equilibria (McKelvey and Palfrey, 1995) by maximum "
        f"likelihood with quantal {__version__}, on the branch that starts from uniform play "
        "(Turocy, 2005).",
        "Trees are at their agent equilibrium (McKelvey and Palfrey, 1998), in which a player "
        "keeps its λ from move to move." * has_trees,
        "Where λ varies, everyone responds to the play of the whole population (Golman, 2011), "
        "and the interval for its mean comes from the profile likelihood." * (len(audit.means) > 0),
        "Each subject keeps its type in every round and game."
        * any(fit.options.persistent for fit in fits),
        f"As rival explanations we fitted {'; '.join(rivals)}." * bool(rivals),
        f"Standard errors are {single.kind_of_errors}"
        + (
            ", with the correction for few clusters (Bell and McCaffrey, 2002)."
            if single.options.cluster
            else ", and take choices to be independent."
        ),
        *(
            f"The test of {test.hypothesis} is by {test.method}"
            + " (Kline and Santos, 2012)" * ("flipping" in test.method)
            + "."
            for test in audit.tests
            if test.p_value >= 0
        ),
        "The Nash limit is play at λ × payoff range = 1,000,000.",
    ]
    paragraph = " ".join(filter(None, sentences))
    return paragraph, [work for key, work in _WORKS.items() if key in paragraph]
