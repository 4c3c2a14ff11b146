"""A model: behaviour, and whatever else stands between a game's payoffs and its play."""

from collections.abc import Callable, Iterable, Mapping
from typing import Any

import equinox as eqx
from jaxtyping import Array, Float

from quantal.agents.kinds import distribution_of
from quantal.agents.responses import LamResponse, Logit
from quantal.agents.tastes import tastes_of
from quantal.arrays import xp
from quantal.behaviour.behaviour import Behaviour
from quantal.behaviour.empirical import Empirical
from quantal.behaviour.equilibrium import Equilibrium
from quantal.games.game import Game
from quantal.parameters import Domain, Valued, checked, field
from quantal.text import briefly
from quantal.user_code import snapshot_function


class Model(Valued):
    """A response with more around it.

    `response` is a response, a tuple with one per role, or a behaviour such as `LevelK`.
    `utility` is a module that maps a game to the game that people act on. `effects` names
    covariates x that multiply λ by `exp(β x)`; `"treatment=high"` stands for a dummy, and a dict
    gives values of β. `origins` gives values from which to measure x, in place of 0. With
    `empirical`, people respond to the payoffs at the observed frequencies, and no equilibrium is
    solved.
    """

    response: Any
    utility: Callable[[Game], Game] | None
    effects: dict[str, Float[Array, ""]] = field(Domain(kind="effect"))
    empirical: bool = eqx.field(static=True)
    origins: frozendict = eqx.field(static=True, default=frozendict())

    def __init__(
        self,
        response: Any,
        *,
        utility: Callable[[Game], Game] | None = None,
        effects: Iterable[str] | Mapping[str, Any] = (),
        empirical: bool = False,
        origins: Mapping[str, float] = frozendict(),
    ):
        is_per_role = isinstance(response, list | tuple)
        self.response = (
            tuple(map(snapshot_function, response)) if is_per_role else snapshot_function(response)
        )
        if not isinstance(response, Behaviour):
            for each in Equilibrium(self.response).by_role:
                if not callable(each) or isinstance(each, type):
                    raise TypeError(
                        f"the model must be a response such as Logit(), not {briefly(each)}"
                    )
        elif empirical:
            raise ValueError(f"{type(response).__name__} has no use for empirical payoffs")
        if not isinstance(effects, Mapping):
            effects = dict.fromkeys([effects] if isinstance(effects, str) else effects, 0.0)
        self.effects = {name: checked(effects[name], name) for name in sorted(effects)}
        if unknown := origins.keys() - effects.keys():
            raise ValueError(f"origins names {min(unknown)!r}, which is not one of the effects")
        populations = Equilibrium(getattr(response, "response", self.response)).populations
        if tastes_of(utility) and not all(each is None or each.persists for each in populations):
            raise ValueError("subjects keep their tastes, but not a type from Types.grid")
        self.utility = snapshot_function(utility)
        self.empirical = empirical
        self.origins = frozendict({name: float(value) for name, value in origins.items()})


def as_model(model: Any) -> Model:
    return model if isinstance(model, Model) else Model(model)


def behaviour_of(model: Model) -> Behaviour:
    if isinstance(model.response, Behaviour):
        return model.response
    return (Empirical if model.empirical else Equilibrium)(model.response)


def is_plain(model: Model) -> bool:
    """Whether it is one response for everyone, to the game's own payoffs."""
    return isinstance(model.response, LamResponse) and model.utility is None and not model.effects


def is_one_lam(model: Model) -> bool:
    """Whether λ is all there is to its equilibrium, so that its fit can search the branch."""
    return is_plain(model) and not model.empirical and distribution_of(model.response) is None


def allows_padding(model: Model) -> bool:
    """Whether it predicts the same when games get strategies and a role that nobody can choose."""
    behaviour = behaviour_of(model)
    is_logit = all(type(each) is Logit for each in behaviour.by_role)
    covers_both = len(behaviour.by_role) > 1 or not isinstance(behaviour.response, tuple)
    return behaviour.heeds_illegal_actions and is_logit and covers_both and model.utility is None


def log_factor(model: Model, covariates: Float[Array, " effects"]) -> Float[Array, ""]:
    """`β x`, for covariates in the order of their names."""
    return xp.stack([model.effects[name] for name in sorted(model.effects)]) @ covariates


def has_types(model: Model) -> bool:
    """Whether there is anything for a subject to keep from one choice to the next."""
    return behaviour_of(model).has_types or bool(tastes_of(model.utility))
