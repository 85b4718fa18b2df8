"""`handrail.evaluate`: how often a policy fails, whether it may be released, and where it breaks."""

import os
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from handrail.core.errors import HandrailError
from handrail.core.signals import SignalSource
from handrail.evaluation.environments import is_world, record_of, world_to_play
from handrail.evaluation.reliability.candidates import Candidate, load_candidate, load_candidates, with_short_names
from handrail.evaluation.reliability.procedure import Request, gather_evidence
from handrail.evaluation.reliability.progress import progress_shown
from handrail.evaluation.reliability.result import Evaluation
from handrail.evaluation.reliability.settings import EvaluationSettings
from handrail.io.cases import find_cases, read_case
from handrail.io.policies.loading import Loader
from handrail.io.runs import read_header


def evaluate(
    policy: Any,
    env: Any = None,
    *,
    episodes: int | None = None,
    seed: int = 0,
    success: SignalSource = None,
    failure: SignalSource = None,
    max_failure_rate: float | None = None,
    min_success_rate: float | None = None,
    min_reward: float | None = None,
    reward_range: tuple[float, float] | None = None,
    against: Any = None,
    margin: float = 0.05,
    confidence: float = 0.95,
    stress: bool | str | Sequence[str] | Mapping[str, Iterable[float] | float | None] | None = None,
    rare: bool = False,
    steps: int | None = None,
    best: bool = False,
    save_failures: str | os.PathLike[str] | None = None,
    cases: str | os.PathLike[str] | None = None,
    sample: bool = False,
    max_steps: int | None = None,
    check_seeds: bool = True,
    copies: int = 32,
    workers: int | None = None,
    ray: str | None = None,
    activation: str = "relu",
    trust_pickle: bool = False,
    progress: bool = False,
) -> Evaluation:
    """Play a policy on seeded episodes, bound how often it fails, and pass or fail it against any limits.

    Ctrl-C returns the episodes so far.

    Args:
        policy: A path, a model, a torch module, or a function from one observation to one action. From a list of
            them, the best is chosen.
        env: A Gymnasium id, `module:factory`, a function that makes an environment, an environment or a vector
            environment. An id or a function is fastest, because several copies then play at once.
        episodes: How many to play: 100 by default. With a gate, the most: by default 1,000, or more for a tight limit.
        seed: The same seed gives the same episodes.
        success: An `info` key, `"terminated"`, `"truncated"`, a limit on an episode's total such as `"reward>=200"`,
            or a function of (observation, reward, terminated, truncated, info). By default `goal` or `is_success`.
        failure: The same, such as `"cost>25"`. By default `collision`, `crashed` or `cost`.
        max_failure_rate: Pass only if the failure rate is shown to be below this.
        min_success_rate: Pass only if the success rate is shown to be above this.
        min_reward: Pass only if mean reward is shown to be above this.
        reward_range: The least and the most that an episode can earn. It makes a test of reward exact.
        against: Pass only if the policy is shown to be no worse than this other one, on the same seeds.
        margin: How much worse still counts as no worse: points of a rate, or a share of reward. 0 asks for better.
        confidence: Of the bounds and the gate.
        stress: Kinds of stress, or parameters of the environment, each with its levels: `{"action_delay": [1, 2]}`.
            Without levels it finds the breaking point, and True does so for every kind.
        rare: Search for failures that are too rare to meet, and estimate their rate. A gate can fail on that estimate,
            but passes only on plain episodes.
        steps: The search's budget. By default the steps of `episodes`, or of 10,000 episodes up to 3,000,000.
        best: Choose the best checkpoint in the folder `policy`, and judge that one on fresh seeds.
        save_failures: A folder in which to keep each failure, for `replay` and `cases`.
        cases: A folder of saved failures. Pass only if the policy fails none of them.
        sample: Draw actions from the policy's probabilities, rather than take the likeliest.
        max_steps: A time limit for each episode.
        check_seeds: Refuse an environment that does not repeat an episode from its seed.
        copies: The most environments that a process makes.
        workers: Processes to play in. The episodes are the same for any number.
        ray: The address of a Ray cluster to play on, or `"auto"`.
        activation: As for `load_policy`.
        trust_pickle: As for `load_policy`.
        progress: Show progress on standard error.

    Returns:
        An `Evaluation`.

    Example:
        >>> def balance(observation):
        ...     return int(observation @ [0.1, 0.5, 5, 1] > 0)
        >>> handrail.evaluate(balance, "CartPole-v1", failure="terminated", max_failure_rate=0.2).verdict
        'pass'
    """
    settings, loader = (
        EvaluationSettings.from_table(EvaluationSettings.given_in(locals())),
        Loader(activation, trust_pickle),
    )
    others = [] if against is None else [load_candidate(against, loader, "the other policy")]
    candidates = with_short_names([*load_candidates(policy, best, loader), *others])
    other = candidates.pop() if others else None
    request = Request(
        candidates,
        other,
        env,
        success,
        failure,
        settings,
        stress,
        [(path, read_case(path)) for path in find_cases(Path(cases).expanduser())] if cases else [],
        Path(save_failures).expanduser() if save_failures else None,
    )
    if env is not None or not request.is_for_cases_alone:
        request = request._replace(env=environment_for(env, candidates[0]))
    with progress_shown(progress) as on_progress:
        evidence = gather_evidence(request, on_progress)
    chosen = next(index for index, each in enumerate(candidates) if each.name == evidence.own.name)
    given = policy[chosen] if isinstance(policy, list | tuple) else candidates[chosen].source if best else None
    return Evaluation(
        evidence, None if given is None else Path(given) if isinstance(given, str | os.PathLike) else chosen
    )


def environment_for(env: Any, candidate: Candidate) -> Any:
    """A run of the lab brings its world's settings."""
    path = Path(candidate.source) if candidate.source else None
    if env is None and not ((record := record_of(path)) and read_header(record).config.get("world")):
        raise HandrailError("say where to play: give --env (env=) a Gymnasium id, or module:factory")
    return world_to_play(path, env, {}) if env is None or (isinstance(env, str) and is_world(env)) else env
