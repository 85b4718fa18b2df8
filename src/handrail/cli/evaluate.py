"""`handrail evaluate`"""

import re
import sys
from collections.abc import Sequence
from contextlib import redirect_stdout
from pathlib import Path
from typing import Annotated, Any

from cyclopts import Parameter

from handrail.cli.options import INTERRUPTED, Trust, read_share
from handrail.core.errors import HandrailError

_Words = Annotated[list[str] | None, Parameter(consume_multiple=True, json_list=False)]


def evaluate(
    policy: str,
    /,
    *,
    env: str | None = None,
    episodes: int | None = None,
    seed: int = 0,
    success: Annotated[str | None, Parameter(name=["--success", "--goal"])] = None,
    failure: Annotated[str | None, Parameter(name=["--failure", "--collision"])] = None,
    max_failure_rate: str | None = None,
    min_success_rate: str | None = None,
    min_reward: float | None = None,
    reward_range: tuple[float, float] | None = None,
    against: str | None = None,
    margin: str = "0.05",
    confidence: str = "0.95",
    stress: _Words = None,
    rare: bool = False,
    steps: int | None = None,
    best: bool = False,
    save_failures: Path | None = None,
    cases: Path | None = None,
    sample: bool = False,
    max_steps: int | None = None,
    no_check_seeds: bool = False,
    copies: int = 32,
    workers: int | None = None,
    ray: str | None = None,
    activation: str = "relu",
    trust: Trust = (),
    trust_pickle: bool = False,
    report: Path | None = None,
    json: bool = False,
) -> int:
    """Bound how often a policy fails, gate its release, and find where it breaks.

    With a gate, the exit code is 0 for a pass, 1 for a fail, and 2 if it is undecided.

    Parameters
    ----------
    policy
        A run folder (its last checkpoint), a Stable-Baselines3 zip, an ONNX file, or a module:function from an
        observation to an action.
    env
        A Gymnasium id, module:factory, or one of our worlds.
    episodes
        How many to play; the default is 100. With a gate, the most; the default is 1,000, or more for a tight limit.
    seed
        The same seed gives the same episodes.
    success
        An info key, terminated, truncated, a limit on an episode's total such as 'reward>=200', or module:function.
        The default is the key goal or is_success.
    failure
        The same, such as 'cost>25'. The default is the key collision, crashed or cost.
    max_failure_rate
        Pass only if the failure rate is shown to be below this, as 0.01 or 1%.
    min_success_rate
        Pass only if the success rate is shown to be above this.
    min_reward
        Pass only if mean reward is shown to be above this.
    reward_range
        The least and the most that an episode can earn. It makes a test of reward exact.
    against
        Pass only if the policy is shown to be no worse than this other one, on the same seeds.
    margin
        How much worse still counts as no worse: points of a rate, or a share of reward. 0 asks for better.
    confidence
        Of the bounds and the gate.
    stress
        Alone, find the breaking point under every kind of stress. Or name kinds, or the environment's parameters,
        with any levels: action_delay=1,2 observation_noise gravity=5,15 scale.masspole=2.
    rare
        Search for failures that are too rare to meet, and estimate their rate. A gate can fail on that estimate, but
        passes only on plain episodes.
    steps
        The search's budget. The default is the steps of --episodes, or of 10,000 episodes up to 3,000,000.
    best
        Choose the best checkpoint in the folder, and judge that one on fresh seeds.
    save_failures
        Keep each failure in this folder, for replay and --cases.
    cases
        Play the failures saved in this folder, and pass only if all are fixed.
    sample
        Draw actions from the policy's probabilities, rather than take the likeliest.
    max_steps
        A time limit for each episode.
    no_check_seeds
        Accept an environment that does not repeat an episode from its seed.
    copies
        The most environments that a process makes.
    workers
        Processes to play in. The episodes are the same for any number.
    ray
        Play on the Ray cluster at this address, such as head:6379, or auto.
    activation
        What lies between the layers of a plain PyTorch state dict.
    trust_pickle
        Run the code in custom Stable-Baselines3 policies and VecNormalize files. Only for files that you trust.
    report
        Write an HTML report to this file.
    json
        Print JSON, with every episode, instead of text.
    """
    given = {
        name: value for name, value in locals().items() if name not in ("trust", "report", "json", "no_check_seeds")
    }
    from handrail.core.process import prepare_jax

    prepare_jax()
    from handrail.cli.terminal import print_section, to_json
    from handrail.core.user_code import trust_modules
    from handrail.evaluation.reliability import api
    from handrail.ui.report.document import check_report_path
    from handrail.ui.report.evaluation import evaluation_section

    if report:
        check_report_path(report)
    trust_modules(trust, typed=[policy, env, success, failure])
    for name in ("max_failure_rate", "min_success_rate", "margin", "confidence"):
        given[name] = given[name] and read_share(given[name], f"--{name.replace('_', '-')}")
    given["stress"] = None if stress is None else _levels_by_kind(stress) or True
    with redirect_stdout(sys.stderr):  # An environment may print, and must not spoil the JSON.
        result = api.evaluate(**given, check_seeds=not no_check_seeds, progress=True)
    if json:
        print(to_json(result.to_json()))
    else:
        print_section(evaluation_section(result._evidence))
    if report:
        result.write_report(report)
        print(f"Report: {report}", file=sys.stderr if json else sys.stdout)
    return INTERRUPTED if result.interrupted else {None: 0, "pass": 0, "fail": 1, "undecided": 2}[result.verdict]


def _levels_by_kind(words: Sequence[str]) -> dict[str, Any]:
    """A number belongs to the name before it, whatever lies between them."""
    levels: dict[str, list[float]] = {}
    for word in re.findall(r"[^\s,;=:\[\]]+", " ".join(words)):
        if word[0].isalpha() or word[0] == "_":
            latest = levels.setdefault(word, [])
        elif not levels:
            raise HandrailError(f"--stress takes KIND=LEVELS, as in action_delay=1,2: {word} has no kind")
        else:
            latest.append(read_share(word, "--stress"))
    return {kind: numbers or None for kind, numbers in levels.items()}
