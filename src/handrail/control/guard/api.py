"""`handrail.fit_guard`."""

from typing import Any, NamedTuple

import numpy as np
import pydantic_core
from gymnasium import spaces

from handrail.control.guard.assessment import Assessment, assess
from handrail.control.guard.fitting import Fitted, Trials, fit, learn
from handrail.control.guard.guard import Guard, actions_on, share_different
from handrail.control.guard.settings import GuardSettings
from handrail.core.errors import HandrailError
from handrail.core.signals import SignalSource
from handrail.evaluation.reliability.api import environment_for
from handrail.evaluation.reliability.candidates import load_candidate, with_short_names
from handrail.evaluation.reliability.cases import as_typed, name_of_env
from handrail.evaluation.reliability.episodes import Player, Setup
from handrail.evaluation.reliability.progress import progress_shown
from handrail.evaluation.reliability.settings import EvaluationSettings
from handrail.evaluation.reliability.workers import open_pool
from handrail.io.guards import Description, describe_space
from handrail.io.policies.loading import Loader

_PROBES, _PROBE_VALUES = 256, 500_000


class Fitting(NamedTuple):
    """What a report needs."""

    name: str
    assessment: Assessment
    setup: Setup


def fit_guard(
    policy: Any,
    env: Any = None,
    *,
    fallback: Any = None,
    budget: float | None = None,
    disturb: float | None = None,
    delay: int = 0,
    seed: int = 0,
    success: SignalSource = None,
    failure: SignalSource = None,
    default_action: Any = None,
    history: int | None = None,
    episodes: int = 3000,
    steps: int = 200_000,
    max_steps: int | None = None,
    copies: int = 32,
    workers: int | None = None,
    ray: str | None = None,
    activation: str = "relu",
    trust_pickle: bool = False,
    progress: bool = False,
) -> Guard:
    """Learn where a policy is about to fail, set when to hand over, and test the result on fresh seeds.

    Args:
        policy: As for `evaluate`. It is not changed.
        env: As for `evaluate`.
        fallback: Who takes over: any kind of policy. Without one, the guard takes the least risky nearby action.
        budget: The share of steps that it may take over. The default is a tenth.
        disturb: Instead, the share of good episodes that it may step into.
        delay: The steps between a call for help and the fallback's first action. The policy acts meanwhile.
        seed: The same seed gives the same guard.
        success: As for `evaluate`.
        failure: As for `evaluate`.
        default_action: For when nothing else can act. By default no force, or the action of least risk on average.
        history: How many observations it reads. By default 1, or 3 if that predicts clearly better.
        episodes: The most to learn from. Calibration and the test take about three times as many again.
        steps: The most steps to learn from, likewise.
        max_steps: A time limit for each episode.
        copies: As for `evaluate`.
        workers: As for `evaluate`.
        ray: As for `evaluate`.
        activation: As for `load_policy`.
        trust_pickle: As for `load_policy`.
        progress: Show progress on standard error.

    Returns:
        A `Guard`. Its `verdict` says whether it was shown to help.

    Example:
        >>> def wobble(observation):
        ...     return int(observation[2] > 0)
        >>> def balance(observation):
        ...     return int(observation @ [0.1, 0.5, 5, 1] > 0)
        >>> options = {"failure": "terminated", "max_steps": 60, "episodes": 100}
        >>> handrail.fit_guard(wobble, "CartPole-v1", fallback=balance, budget=0.2, **options).verdict
        'helps'
    """
    given = dict(locals())
    settings, playing = (
        GuardSettings.from_table(GuardSettings.given_in(given)),
        EvaluationSettings.from_table(EvaluationSettings.given_in(given | {"steps": None})),
    )
    if delay and fallback is None:
        raise HandrailError("a delay is the fallback's: give one, or a policy that stands in for the person")
    loader = Loader(activation, trust_pickle)
    players = with_short_names(
        [load_candidate(each, loader) for each in (policy, fallback)[: 1 + (fallback is not None)]]
    )
    setup = Setup([each.policy for each in players], environment_for(env, players[0]), success, failure, playing)
    with progress_shown(progress) as on_progress, open_pool(setup, may_stop=False) as pool:
        observations, actions = pool.player.copies.observation_space, pool.player.copies.action_space
        if pool.player.copies.normalises:
            raise HandrailError("give the environment without its VecNormalize: a model applies its own statistics")
        described = {"observation_space": describe_space(observations), "action_space": describe_space(actions)}
        resting_action = None if default_action is None else _as_action(default_action, actions)
        trials = Trials(pool, settings, on_progress)
        fitted = fit(learn(trials), trials, resting_action)
        assessment = assess(trials, fitted)
        description = Description(
            handrail_guard=1,
            **described,
            **fitted.rule._asdict(),
            history=fitted.model.history,
            horizon=fitted.horizon,
            has_fallback=trials.has_fallback,
            policy=players[0].source,
            fallback=players[-1].source if trials.has_fallback else None,
            env=name_of_env(setup.env, pool.player),
            success=as_typed(success),
            failure=as_typed(failure),
            max_steps=max_steps,
            activation=activation,
            results=pydantic_core.to_jsonable_python(assessment.to_json()),
        )
        arrays = (
            fitted.model.arrays()
            | _fingerprint(fitted, pool.player)
            | {"resting_action": np.array(fitted.resting_action)}
        )
    guard = Guard(
        description, arrays, pool.player.policies[0], pool.player.policies[1] if trials.has_fallback else None
    )
    guard._fitting = Fitting(players[0].name, assessment, setup)
    return guard


def _as_action(given: Any, space: spaces.Space[Any]) -> Any:
    numbers = np.asarray(given)
    if numbers.dtype.kind in "biuf" and numbers.size == np.prod(space.shape or 1):
        action = numbers.astype(space.dtype).reshape(space.shape or ())
        if np.allclose(action, numbers.reshape(action.shape)) and space.contains(action):
            return action.item() if isinstance(space, spaces.Discrete) else action
    raise HandrailError(f"the default action, {given!r:.60}, is not in {space}")


def _fingerprint(fitted: Fitted, player: Player) -> dict[str, np.ndarray]:
    """Some states, and what the policy does in them. One that acts at random cannot be known that way."""
    space, policy = player.copies.observation_space, player.policies[0]
    seen = [each for record in fitted.unhelped for each in record.observations]
    count = max(8, min(_PROBES, _PROBE_VALUES // spaces.flatdim(space)))
    probes = np.array([spaces.flatten(space, each) for each in seen[:: max(1, len(seen) // count)][:count]])
    states = [spaces.unflatten(space, each) for each in probes]
    actions, again = (actions_on(policy, states, player.copies.action_space) for _ in range(2))
    kept = slice(0 if share_different(actions, again) else None)
    return {"probes": probes[kept], "probe_actions": actions[kept]}
