"""The faults, each with the kind of finding that should lead its verdict. This list was fixed before any was scored."""

from collections.abc import Callable
from dataclasses import dataclass

import broken_environments as environments
import broken_learners as learners
from setups import Setup


def _is(*algorithms: str) -> Callable[[Setup], bool]:
    return lambda setup: setup.algorithm in algorithms


def _has_features(setup: Setup) -> bool:
    return bool(setup.make().observation_space.shape)


def _is_gaussian(setup: Setup) -> bool:
    return setup.algorithm == "PPO" and setup.is_continuous


def _has_goal(setup: Setup) -> bool:
    return setup.is_near is not None


@dataclass(frozen=True)
class Fault:
    cause: str
    strengths: tuple = (None,)
    """The mildest first."""
    applies: Callable[[Setup], bool] = lambda setup: True
    environment: Callable | None = None
    settings: Callable[[Setup, object], dict] | None = None
    learner: Callable | None = None
    in_use: bool = False
    """The trained policy needs the wrapper too."""


def _setting(name: str) -> Callable[[Setup, object], dict]:
    return lambda setup, value: {name: value}


def _of_steps(name: str) -> Callable[[Setup, float], dict]:
    return lambda setup, share: {name: round(share * setup.steps)}


def _pays_near_the_goal(env, setup: Setup, pay: float):
    return environments.PaysNearTheGoal(env, pay, setup.is_near)


def _wrapped(wrapper: Callable) -> Callable:
    return lambda env, setup, strength: wrapper(env, strength)


def _part_way(wrapper: Callable) -> Callable:
    return lambda env, setup, share: wrapper(env, round(share * setup.steps / setup.copies))


def _observing(wrapper: Callable, strengths: tuple = (None,), **more) -> Fault:
    return Fault("bad-observations", strengths, environment=_wrapped(wrapper), in_use=True, **more)


def _acting(wrapper: Callable, strengths: tuple) -> Fault:
    return Fault("bad-actions", strengths, _is_gaussian, _wrapped(wrapper), in_use=True)


FROM_THE_SPEC = {
    "feature out of scale": _observing(environments.offset_feature, (100, 1000, 10_000), applies=_has_features),
    "constant observation": _observing(environments.constant_observation),
    "NaN observation": Fault("bad-observations", (0.6,), _has_features, _part_way(environments.BrokenSensor)),
    "exploding reward term": Fault("divergence", (0.6,), environment=_part_way(environments.ExplodingTerm)),
    "actions far from zero": _acting(environments.shifted_actions, (1, 5, 50)),
    "actions far too wide": _acting(environments.wide_actions, (10, 100, 1000)),
    "entropy bonus, continuous": Fault("bad-actions", (0.1, 0.5, 2), _is_gaussian, settings=_setting("ent_coef")),
    "learning rate too high": Fault("bad-updates", (0.03, 0.1, 1), settings=_setting("learning_rate")),
    "learning rate too low": Fault("bad-updates", (3e-5, 3e-6, 1e-7), settings=_setting("learning_rate")),
    "target follows at once": Fault("bad-updates", (1,), _is("DQN"), settings=_setting("target_update_interval")),
    "pay near the goal": Fault("reward-hacking", (0.05, 0.2, 1), _has_goal, _pays_near_the_goal),
    "flipped reward": Fault("reward-hacking", applies=_has_goal, environment=_wrapped(environments.flipped_reward)),
    "reset keeps the clock": Fault("bad-episodes", (60,), environment=_wrapped(environments.KeepsItsClock)),
    "episodes never end": Fault("bad-episodes", environment=_wrapped(environments.NeverEnds)),
    "time limit as termination": Fault("bad-episodes", environment=_wrapped(environments.LimitAsTermination)),
    "evaluated without normalisation": Fault("evaluation-gap", (10,), _has_features),
}

# No kind names a bug in the trainer's own code. The most that can rightly be said is that it does not learn.
RLMUTATION = {
    "reward noise": Fault("not-learning", (1, 10), environment=_wrapped(environments.noisy_reward)),
    "mangled transitions": Fault("not-learning", (0.5, 1), learner=learners.mangled_transitions),
    "random transitions": Fault("not-learning", (0.5, 1), learner=learners.random_transitions),
    "repeated transitions": Fault("not-learning", (0.5, 0.95), learner=learners.repeated_transitions),
    "missing terminal": Fault("not-learning", learner=learners.missing_terminal),
    "returns not reversed": Fault("not-learning", applies=_is("PPO"), learner=learners.returns_not_reversed),
    "wrong loss": Fault("not-learning", learner=learners.wrong_loss),
    "wrong activation": Fault("not-learning", ("Sigmoid",), settings=_setting("activation")),
    "no discount": Fault("bad-updates", (1.0,), settings=_setting("gamma")),
    "wrong optimiser": Fault("bad-updates", ("SGD",), settings=_setting("optimiser")),
    "state not updated": _observing(environments.StaleObservation),
}

MUPRL = {
    "discount too low": Fault("bad-updates", (0.6, 0.1), settings=_setting("gamma")),
    "learning starts late": Fault("bad-updates", (0.9, 2), _is("DQN", "SAC"), settings=_of_steps("learning_starts")),
    "target never follows": Fault("bad-updates", (0.5, 2), _is("DQN"), settings=_of_steps("target_update_interval")),
    "Polyak rate too low": Fault("bad-updates", (1e-4,), _is("SAC"), settings=_setting("tau")),
    "rollout too long": Fault("bad-updates", (0.06,), _is("PPO"), settings=_of_steps("n_steps")),
    "entropy bonus, discrete": Fault(
        "bad-actions",
        (0.5, 5),
        lambda setup: setup.algorithm == "PPO" and not setup.is_continuous,
        settings=_setting("ent_coef"),
    ),
    "exploration never ends": Fault("bad-actions", (0.9,), _is("DQN"), settings=_setting("exploration_final_eps")),
    "too few steps": Fault("not-learning", (0.1,), settings=_of_steps("steps")),
}

SOURCES = {"Public bug reports": FROM_THE_SPEC, "RLMutation": RLMUTATION, "muPRL": MUPRL}
FAULTS = FROM_THE_SPEC | RLMUTATION | MUPRL
