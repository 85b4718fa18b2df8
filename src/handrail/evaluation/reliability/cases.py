"""Keep failures as cases, and play them again."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from itertools import groupby
from pathlib import Path
from typing import Any, Literal, NamedTuple

import numpy as np
from gymnasium import spaces
from gymnasium.envs.registration import EnvSpec, registry

from handrail.core.errors import HandrailError, first_line
from handrail.core.signals import SignalSource
from handrail.core.user_code import check_trusted, import_path_of, is_import_path
from handrail.evaluation.reliability.disturbances import check_level, feature_names, needs_spread, why_unfit
from handrail.evaluation.reliability.episodes import Episode, Job, Player, Setup, Trace, open_player
from handrail.io.cases import Case, Stress, write_case
from handrail.io.policies.functions import ARRAY_SPACES

MAX_SAVED = 10_000


class CaseWriter:
    def __init__(self, folder: Path, setup: Setup, player: Player) -> None:
        folder.mkdir(parents=True, exist_ok=True)  # So that a bad path is refused before any episode.
        self.folder, self._setup, self._player = folder, setup, player
        self.paths: list[Path] = []
        self.by_seed: dict[int, Path] = {}
        """Of the failures without stress."""

    def save(
        self, episode: Episode, policy: str | None, stress: Stress | None = None, reseeds: Mapping[int, int] = {}
    ) -> None:
        if not episode.trace or len(self.paths) >= MAX_SAVED:
            return
        setup, space, trace = self._setup, self._player.copies.action_space, episode.trace
        actions = np.array(trace.actions) if isinstance(space, ARRAY_SPACES) else None
        case = Case(
            handrail_case=2 if reseeds else 1,
            seed=episode.seed,
            reseeds=dict(reseeds),
            env=name_of_env(setup.env, self._player),
            policy=policy,
            success=as_typed(setup.success),
            failure=as_typed(setup.failure),
            stress=stress,
            sample=setup.settings.sample,
            max_steps=setup.settings.max_steps,
            failed_at=episode.failed_at,
            action_dtype=None if actions is None else actions.dtype.name,
            actions=space.to_jsonable(trace.actions) if actions is None else actions.tolist(),
            rewards=trace.rewards,
            observation_means=trace.observation_means,
        )
        self.paths.append(write_case(case, self.folder))
        if not stress:
            self.by_seed[episode.seed] = self.paths[-1]


def as_typed(signal: SignalSource) -> str | None:
    return signal if isinstance(signal, str) else import_path_of(signal)


def name_of_env(env: Any, player: Player) -> Any:
    """What would make it again, if anything would."""
    if isinstance(env, str | Mapping):
        return env
    specs = [each.spec for each in player.copies.singles(1) if each.spec]
    return import_path_of(env) or next((spec.id for spec in specs if _is_as_registered(spec)), None)


def _is_as_registered(spec: EnvSpec) -> bool:
    """Its id alone would make it again."""

    def options(each: EnvSpec) -> str:
        return repr(
            ({key: value for key, value in each.kwargs.items() if key != "render_mode"}, each.max_episode_steps)
        )

    return not spec.additional_wrappers and spec.id in registry and options(spec) == options(registry[spec.id])


class Repetition(NamedTuple):
    """What a case's own actions do now."""

    episode: Episode
    departure: int | None
    """The first step that is not as it was recorded, 0 being the reset."""
    repeats: bool


class Rerun(NamedTuple):
    path: Path
    episode: Episode
    outcome: Literal["fixed", "still fails", "out of date"]


@contextmanager
def player_for(case: Case, given: Setup) -> Iterator[Player]:
    """What the user has not `given` is as the case says. Code that the case names runs only if it is trusted."""
    env = given.env if given.env is not None else case.env
    if env is None:
        raise HandrailError("the case does not say how to make its environment: give it with --env (env=)")
    if given.env is None and isinstance(env, str):
        check_trusted(env)
    sample = given.settings.sample or (case.sample and all(each.is_stochastic for each in given.policies))
    changes = {"max_steps": given.settings.max_steps or case.max_steps, "sample": sample, "check_seeds": False}
    settings = given.settings.model_copy(update=changes)
    signals = _signal(given.success, case.success), _signal(given.failure, case.failure)
    with open_player(Setup(given.policies, env, *signals, settings)) as player:
        yield player


def _signal(given: SignalSource, saved: str | None) -> SignalSource:
    if given is None and saved and is_import_path(saved):
        check_trusted(saved)
    return given or saved


def job_for(case: Case, copies: int = 1) -> Job:
    """Play the case's own start, stress and random numbers, in this many copies."""
    return Job(0, [case.seed] * copies, case.stress, reseeds=case.reseeds)


def actions_of(case: Case, space: spaces.Space[Any]) -> list[Any]:
    try:
        if not case.action_dtype:
            return space.from_jsonable(case.actions)
        actions = np.array(case.actions, case.action_dtype)
    except (TypeError, ValueError, KeyError, IndexError, OverflowError) as error:
        raise HandrailError(f"the case's actions cannot be read: {first_line(error)}") from None
    is_choice = isinstance(space, spaces.Discrete)
    if actions.shape != (len(case.rewards), *(space.shape or ())) or (
        is_choice and not all(map(space.contains, actions.tolist()))
    ):
        raise HandrailError(f"the case's actions are not those of this environment, which has {space}")
    return actions.tolist() if is_choice else list(actions)


def repeat(case: Case, player: Player, on_step: Callable[[Any], None] | None = None) -> Repetition:
    observations, actions = player.copies.observation_space, player.copies.action_space
    if stress := case.stress:
        check_level(stress.kind, stress.level)
        if why_unfit(stress.kind, observations, actions) or (
            needs_spread(stress.kind) and len(stress.spread) != len(feature_names(observations))
        ):
            raise HandrailError(f"the case's stress, {stress.kind}, does not fit this environment")
    episode = player.repeat(job_for(case), actions_of(case, actions), on_step)
    assert episode.trace
    departure = episode.trace.departure_from(Trace(rewards=case.rewards, observation_means=case.observation_means))
    return Repetition(episode, departure, departure is None and episode.failure)


def rerun_cases(cases: Sequence[tuple[Path, Case]], given: Setup) -> Iterator[tuple[Rerun, int]]:
    """Let the policy play each case, and give the steps that it took.

    A case counts as fixed only if its own actions still fail, so that a changed environment fixes nothing.
    """

    def conditions(each: tuple[Path, Case]) -> str:
        return each[1].model_dump_json(include={"env", "success", "failure", "max_steps", "sample"})

    for _, alike in groupby(sorted(cases, key=conditions), conditions):
        group = list(alike)
        with player_for(group[0][1], given) as player:
            for path, case in group:
                before = player.learned.steps
                repeats = repeat(case, player).repeats
                [episode] = player.play(job_for(case))
                rerun = Rerun(
                    path, episode, "still fails" if episode.failure else "fixed" if repeats else "out of date"
                )
                yield rerun, player.learned.steps - before
