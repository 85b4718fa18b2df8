"""`handrail.repair`."""

import os
import statistics
from pathlib import Path
from typing import Any

from handrail.control.guard.guard import load_guard
from handrail.control.repair.plan import PickStep, Plan, RepairSettings, Retrainer, TrainingError
from handrail.control.repair.result import Repair, Training
from handrail.control.repair.search import Found, failures_in_cases, read_what_people_did, search, watch_guard
from handrail.core.errors import HandrailError
from handrail.core.plugins import load_plugin
from handrail.core.signals import SignalSource
from handrail.evaluation.environments import record_of
from handrail.evaluation.reliability.api import environment_for
from handrail.evaluation.reliability.candidates import Candidate, load_candidate, with_short_names
from handrail.evaluation.reliability.episodes import Job, Setup
from handrail.evaluation.reliability.evidence import Evidence
from handrail.evaluation.reliability.procedure import Request, gather_evidence
from handrail.evaluation.reliability.progress import OnProgress, progress_shown
from handrail.evaluation.reliability.settings import EvaluationSettings
from handrail.evaluation.reliability.workers import open_pool
from handrail.io.guards import is_guard
from handrail.io.policies.loading import Loader
from handrail.io.runs import read_header
from handrail.io.takeovers import LOG_NAME

_FEWEST_STEPS, _MOST_STEPS = 20_000, 2_000_000
_OWN_SEEDS = 2**40
"""Keeps the comparison off the episodes of an evaluation, whose saved failures it may have trained on."""


def repair(
    policy: Any,
    env: Any = None,
    *,
    out: str | os.PathLike[str],
    steps: int | None = None,
    seed: int = 0,
    success: SignalSource = None,
    failure: SignalSource = None,
    cases: str | os.PathLike[str] | None = None,
    guard: Any = None,
    restarts: float = 0.5,
    penalty: float | None = None,
    learning_rate: float | None = None,
    episodes: int = 300,
    max_steps: int | None = None,
    workers: int | None = None,
    trust_pickle: bool = False,
    progress: bool = False,
) -> Repair:
    """Train a copy of a policy on from where it goes wrong, save it, and compare it with the old one on fresh seeds.

    Ctrl-C saves the policy as it then is.

    Args:
        policy: A Stable-Baselines3 PPO, DQN or SAC, as a zip, a recorded run or a model; or a run of the lab. It is not
            changed.
        env: A Gymnasium id, `module:factory`, a function that makes an environment, or an environment.
        out: Where the new policy goes: a zip or, for the lab, a folder. Nothing is replaced.
        steps: The environment steps for the search and the training. By default half as many as the policy was trained
            for, from 20,000 to 2,000,000.
        seed: The same seed gives the same repair.
        success: As for `evaluate`.
        failure: As for `evaluate`.
        cases: A folder of failures that `evaluate` saved, to restart from as well.
        guard: The policy's guard, or its folder. The policy learns what the guard, and any person, did in its place.
        restarts: The share of training episodes that start shortly before a failure.
        penalty: What a failure costs in training. By default the size of the policy's discounted returns.
        learning_rate: The highest that it reaches. By default the policy's own.
        episodes: How many each policy plays in the comparison.
        max_steps: A time limit for each episode.
        workers: Processes to step the environment in.
        trust_pickle: As for `load_policy`.
        progress: Show progress on standard error.

    Returns:
        A `Repair`. Its `verdict` says whether the new policy was shown to be better.

    Example:
        >>> options = {"failure": "terminated", "steps": 500, "episodes": 10}
        >>> handrail.repair("runs/cartpole", "CartPole-v1", out="repaired.zip", **options).path.name
        'repaired.zip'
    """
    given, loader = dict(locals()), Loader(trust_pickle=trust_pickle)
    settings = RepairSettings.from_table(RepairSettings.given_in(given))
    playing = EvaluationSettings.from_table(
        {"episodes": episodes, "seed": seed, "max_steps": max_steps, "workers": workers}
    )
    if isinstance(policy, str | os.PathLike) and is_guard(Path(policy)):
        raise HandrailError(f"{policy} is a guard: name its policy, and give the guard with --guard (guard=)")
    old = load_candidate(policy, loader, "the old policy")
    retrainer = retrainer_for(policy, old)
    path = retrainer.path_for(Path(out).expanduser())
    setup = Setup([old.policy], environment_for(env, old), success, failure, playing)
    with progress_shown(progress) as on_progress:
        try:
            training = retrain(retrainer, setup, settings, on_progress, cases, guard, loader)
        except TrainingError as error:
            retrainer.save(path)
            raise HandrailError(f"{error}. The policy is saved to {path} as it then was, and not compared") from error
        new = load_candidate(retrainer.save(path), loader)._replace(name=str(path))
        evidence = None if training.is_interrupted else _compare(new, old, setup, on_progress)
    return Repair(path, training, evidence)


def retrainer_for(given: Any, candidate: Candidate) -> Retrainer:
    if not candidate.policy.has_finite_weights:
        raise HandrailError(f"{candidate.name} has NaN or infinite weights: go back to an earlier checkpoint")
    if hasattr(candidate.policy, "network"):
        return load_plugin("sb3 retrainer")(given, candidate)
    record = record_of(Path(candidate.source)) if candidate.source else None
    if record and "world" in read_header(record).config:
        return load_plugin("lab retrainer")(given, candidate)
    raise HandrailError(
        f"repair trains Stable-Baselines3's PPO, DQN and SAC, and the lab's learners, and {candidate.name} is none of "
        "them. Train it on yourself, in handrail.RestartBeforeFailures(env)"
    )


def retrain(
    retrainer: Retrainer,
    setup: Setup,
    settings: RepairSettings,
    on_progress: OnProgress,
    cases: str | os.PathLike[str] | None = None,
    guard: Any = None,
    loader: Loader | None = None,
    pick_step: PickStep | None = None,
) -> Training:
    """Search, and then train with the steps that are left."""
    steps, found = settings.steps or min(max(retrainer.trained_steps // 2, _FEWEST_STEPS), _MOST_STEPS), Found()
    log = Path(guard).expanduser() / LOG_NAME if isinstance(guard, str | os.PathLike) else None
    if log:
        guard = load_guard(log.parent, setup.policies[0], trust_pickle=bool(loader and loader.trust_pickle))
    policies = [*setup.policies, *([guard.as_policy()] if guard else [])]
    with open_pool(setup._replace(policies=policies), may_stop=False) as pool:
        player = pool.player
        if not player.copies.singles(1) or (player.copies.width or 1) > 1 or hasattr(setup.env, "num_envs"):
            raise HandrailError("a repair needs single environments: give an id, or a function that makes one")
        if cases:
            found.saved += failures_in_cases(Path(cases).expanduser(), player.copies.action_space)
        if log and log.exists():
            read_what_people_did(log, found, player.copies.observation_space, player.copies.action_space)
        list(player.play(Job(0, [setup.settings.first_seed(for_selection=True)])))  # It checks the seeds.
        search(pool, found, steps, retrainer.discount, on_progress)
        if "failure" not in pool.learned.signals and not found.saved:
            raise HandrailError(player.failure.how_to_give(pool.learned.info_keys))
        if guard:
            watch_guard(pool, found, steps, on_progress)
        searched = pool.learned.steps
    if searched > steps / 2:
        raise HandrailError(f"the first few episodes took {searched:,} of the {steps:,} steps: give more --steps")
    penalty = float(f"{statistics.fmean(found.values) or 1:.2g}") if settings.penalty is None else settings.penalty
    plan = Plan(
        setup.env,
        setup.failure,
        setup.settings.max_steps,
        steps - searched,
        settings.restarts,
        penalty,
        [] if pick_step else found.failures,
        found.saved,
        found.corrections,
        settings.learning_rate,
        settings.seed,
        setup.settings.workers or 1,
        pick_step,
    )
    try:
        retrainer.train(plan, on_progress)
    except KeyboardInterrupt:
        if not retrainer.steps:
            raise
        return Training.of(retrainer, plan, searched, is_interrupted=True)
    return Training.of(retrainer, plan, searched, is_interrupted=False)


def _compare(new: Candidate, old: Candidate, setup: Setup, on_progress: OnProgress) -> Evidence | None:
    new, old = with_short_names([new, old])
    setup = setup._replace(settings=setup.settings.model_copy(update={"seed": setup.settings.seed + _OWN_SEEDS}))
    request = Request([new], old, *setup[1:], None, [], None, may_stop=False)
    try:
        return gather_evidence(request, on_progress)
    except KeyboardInterrupt:
        return None
