"""`handrail.replay`: see a saved failure again, and find the last chance to avoid it."""

import os
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import count
from pathlib import Path
from typing import Annotated, Any

import numpy as np
import pydantic_core
from pydantic import Field

from handrail.core.errors import HandrailError
from handrail.core.plugins import load_plugin
from handrail.core.settings import validated
from handrail.core.signals import SignalSource
from handrail.core.text import counted
from handrail.evaluation.environments import is_world, world_to_play
from handrail.evaluation.reliability.candidates import Candidate, load_candidate, load_saved
from handrail.evaluation.reliability.cases import Repetition, actions_of, job_for, player_for, repeat
from handrail.evaluation.reliability.disturbances import describe, feature_names, features_of
from handrail.evaluation.reliability.drawing import drawable, picture_of
from handrail.evaluation.reliability.episodes import MAX_FEATURES, Episode, Player, Setup
from handrail.evaluation.reliability.last_chance import Search, find_last_chance, grace_of
from handrail.evaluation.reliability.progress import progress_shown
from handrail.evaluation.reliability.settings import EvaluationSettings
from handrail.io.cases import Case, read_case
from handrail.io.policies.loading import Loader


@dataclass
class Replayed:
    """A case, and what became of it."""

    name: str
    case: Case
    setup: Setup
    repetition: Repetition
    features: dict[str, np.ndarray]
    """Each one's course, from the reset on."""
    has_signal: bool
    policy: str | None = None
    own_episode: Episode | None = None
    """How the policy plays it, unforced."""
    search: Search | None = None
    notes: list[str] = field(default_factory=list)

    @property
    def last_chance(self) -> int | None:
        return self.search.earliest if self.search and self.search.episode else None

    @property
    def headline(self) -> str:
        step, search = self.repetition.departure, self.search
        if step is not None:
            where = f"at step {step:,}" if step else "from its first observation"
            return f"The environment no longer repeats this episode: it differs {where}."
        if not self.has_signal:
            return "The episode repeats, but the case does not say what a failure is: give --failure (failure=)."
        if not search:
            return "The episode repeats, but it is no longer a failure."
        start = f"It fails at step {self.case.failed_at:,}, as it did."
        if search.episode:
            action = np.array2string(np.asarray(search.action), precision=2, separator=", ", threshold=12)
            later = f", though another failure comes at step {search.episode.failed_at}" * search.episode.failure
            return (
                f"{start} Step {search.earliest:,} was the last chance found: action {action} there avoids it{later}."
            )
        searched = (
            f"the last {counted(self.case.failed_at - search.earliest + 1, 'step')}"
            if search.earliest > 1
            else "any step"
        )
        return f"{start} No change of one action, at {searched}, was found to avoid it."

    @property
    def facts(self) -> Iterator[str]:
        case, search = self.case, self.search
        stress = f", under {case.stress.kind} ({describe(case.stress.kind, case.stress.level)})" if case.stress else ""
        yield f"Seed {case.seed}{stress}."
        if search:
            tried = "Every other action was" if search.is_exhaustive else "Only some other actions were"
            yield f"{tried} tried at each step, and then {self.policy or 'the saved actions'} went on."
            if search.episode and not self.policy:
                yield f"Without --policy, that shows only that it is put off by over {grace_of(case)} steps."
            elif not search.episode and search.earliest > 1:
                yield "--search-steps looks further back."
        if (own := self.own_episode) and self.has_signal:
            outcome = f"fails at step {own.failed_at:,}" if own.failure else "does not fail"
            yield f"Left to itself on this seed, {self.policy} {outcome}."
        yield from self.notes

    def draw(self, on_frame: Callable[[int, np.ndarray], None]) -> None:
        """Take the saved actions again, and give a picture of the start and of each step."""
        env = self.case.env if self.setup.env is None else self.setup.env
        with drawable(env) as single, player_for(self.case, self.setup._replace(policies=[], env=single)) as player:
            steps = count()
            repeat(self.case, player, lambda _: on_frame(next(steps), picture_of(single)))


class Replay:
    """The result of `replay`.

    Attributes:
        repeats: The saved actions still lead to the same failure.
        failed_at: The step at which it failed, counting from 1.
        last_avoidable_step: The last step at which another action was found to avoid it, or None.
        action: That action.

    Example:
        >>> _ = handrail.evaluate(lambda _: 0, "CartPole-v1", episodes=1, failure="terminated", save_failures="left")
        >>> import glob
        >>> handrail.replay(glob.glob("left/*.json")[0]).write_report("replay.html")
    """

    def __init__(self, replayed: Replayed) -> None:
        self._replayed = replayed
        self.repeats, self.failed_at = replayed.repetition.repeats, replayed.case.failed_at
        self.last_avoidable_step = replayed.last_chance
        self.action = replayed.search.action if replayed.search else None

    def to_json(self) -> dict[str, Any]:
        """What `handrail replay --json` prints."""
        replayed = self._replayed
        whole = {
            "summary": replayed.headline,
            "repeats": self.repeats,
            "departs_at": replayed.repetition.departure,
            "failed_at": self.failed_at,
            "last_avoidable_step": self.last_avoidable_step,
            "action": self.action,
            "facts": list(replayed.facts),
        }
        return pydantic_core.to_jsonable_python(whole, fallback=lambda value: value.tolist())

    def write_video(self, path: str | os.PathLike[str]) -> None:
        """Write the failure as an .mp4 or a .gif."""
        load_plugin("replay video")(self._replayed, Path(path))

    def write_report(self, path: str | os.PathLike[str]) -> None:
        """Write one HTML file, with the video, and plots of observations, actions and rewards."""
        load_plugin("replay report")(self._replayed).write(Path(path))

    def __repr__(self) -> str:
        return f"{self._replayed.name}: {self._replayed.headline}"


@validated
def replay(
    case: str | os.PathLike[str],
    policy: Any = None,
    env: Any = None,
    *,
    failure: SignalSource = None,
    search_steps: Annotated[int, Field(ge=1)] = 200_000,
    activation: str = "relu",
    trust_pickle: bool = False,
    progress: bool = False,
) -> Replay:
    """Play a saved failure again, and find the last step at which another action would have avoided it.

    Args:
        case: A file that `evaluate` wrote to its `save_failures` folder.
        policy: What plays on after the changed action. By default the one that failed, if its file is still there.
        env: An id, a function that makes an environment, or an environment. By default the one that the case names.
        failure: As for `evaluate`. By default as the case says.
        search_steps: The search stops once it has taken this many environment steps.
        activation: As for `load_policy`.
        trust_pickle: As for `load_policy`.
        progress: Show progress on standard error.

    Returns:
        A `Replay`.

    Example:
        >>> _ = handrail.evaluate(lambda _: 1, "CartPole-v1", episodes=1, failure="terminated", save_failures="right")
        >>> import glob
        >>> handrail.replay(glob.glob("right/*.json")[0]).repeats
        True
    """
    path, loader = Path(case).expanduser(), Loader(activation, trust_pickle)
    saved, notes = read_case(path), list[str]()
    candidate = _saved_policy(saved, loader, notes) if policy is None else load_candidate(policy, loader)
    if isinstance(env, str) and is_world(env):
        env = world_to_play(None, env, {})
    setup = Setup([candidate.policy] if candidate else [], env, None, failure, EvaluationSettings())
    with player_for(saved, setup) as player, progress_shown(progress) as on_progress:
        if not player.copies.singles(1):
            raise HandrailError("a replay needs a single environment: give its id, or a function that makes one")
        repetition, features, masks = _watch(saved, player)
        has_signal = bool(failure or saved.failure) or player.failure.is_seen
        replayed = Replayed(path.name, saved, setup, repetition, features, has_signal, notes=notes)
        if candidate:
            replayed.policy, [replayed.own_episode] = (
                Path(candidate.name).name,
                player.play(job_for(saved)),
            )
        if repetition.repeats:
            actions = actions_of(saved, player.copies.action_space)
            replayed.search = find_last_chance(saved, actions, masks, player, search_steps, on_progress)
    return Replay(replayed)


def _saved_policy(case: Case, loader: Loader, notes: list[str]) -> Candidate | None:
    if not case.policy:
        return None
    try:
        return load_saved(case.policy, loader)
    except HandrailError as error:
        notes.append(f"The policy that failed was not loaded: {error}.")
        return None


def _watch(case: Case, player: Player) -> tuple[Repetition, dict[str, np.ndarray], list[Any]]:
    rows, masks = [], []

    def look(observation: Any) -> None:
        if len(features := features_of(observation)) <= MAX_FEATURES:
            rows.append(features)
        with suppress(AttributeError):
            masks.append(np.array(player.copies.get("action_masks")[0]).ravel())

    repetition = repeat(case, player, look)
    names = feature_names(player.copies.observation_space) if rows else []
    is_table = bool(rows) and all(len(row) == len(names) for row in rows)
    return repetition, dict(zip(names, np.array(rows).T, strict=True)) if is_table else {}, masks
