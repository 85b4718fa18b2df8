"""`handrail repair`"""

import sys
from contextlib import redirect_stdout
from pathlib import Path

from handrail.cli.options import INTERRUPTED, Trust, read_share


def repair(
    policy: str,
    /,
    *,
    out: Path,
    env: str | None = None,
    steps: int | None = None,
    seed: int = 0,
    success: str | None = None,
    failure: str | None = None,
    cases: Path | None = None,
    guard: Path | None = None,
    restarts: str = "0.5",
    penalty: float | None = None,
    learning_rate: float | None = None,
    episodes: int = 300,
    max_steps: int | None = None,
    workers: int | None = None,
    trust: Trust = (),
    trust_pickle: bool = False,
    report: Path | None = None,
    json: bool = False,
) -> int:
    """Train a copy of a policy on from where it goes wrong, and compare it with the old one.

    The exit code is 0 if the new policy is shown to be better, and 1 if it is not.

    Parameters
    ----------
    policy
        A Stable-Baselines3 PPO, DQN or SAC, as a zip or a recorded run; or a run of the lab. It is not changed.
    out
        Where the new policy goes: a zip or, for the lab, a folder. Nothing is replaced.
    env
        A Gymnasium id, module:factory, or one of our worlds.
    steps
        Environment steps for the search and the training. The default is half as many as the policy was trained for,
        from 20,000 to 2,000,000.
    seed
        The same seed gives the same repair.
    success
        As for evaluate.
    failure
        As for evaluate.
    cases
        Also restart from the failures that evaluate saved in this folder.
    guard
        The folder of the policy's guard. The policy learns what the guard, and any person, did in its place.
    restarts
        The share of training episodes that start shortly before a failure.
    penalty
        What a failure costs in training. The default is the size of the policy's discounted returns.
    learning_rate
        The highest that it reaches. The default is the policy's own.
    episodes
        How many each policy plays in the comparison.
    max_steps
        A time limit for each episode.
    workers
        Processes to step the environment in.
    trust_pickle
        Run the code in custom Stable-Baselines3 policies and VecNormalize files. Only for files that you trust.
    report
        Write an HTML report to this file.
    json
        Print JSON instead of text.
    """
    given = {name: value for name, value in locals().items() if name not in ("trust", "report", "json")}
    from handrail.core.process import prepare_jax

    prepare_jax()
    from handrail.cli.terminal import print_section, to_json
    from handrail.control.repair import api
    from handrail.core.user_code import trust_modules
    from handrail.ui.report.document import check_report_path
    from handrail.ui.report.repair import repair_section

    if report:
        check_report_path(report)
    trust_modules(trust, typed=[policy, env, success, failure])
    given["restarts"] = read_share(restarts, "--restarts")
    with redirect_stdout(sys.stderr):  # An environment may print, and must not spoil the JSON.
        result = api.repair(**given, progress=True)
    if json:
        print(to_json(result.to_json()))
    else:
        print_section(repair_section(result))
        print(f"Saved to {result.path}")
    if report and result.evaluation is not None:
        result.write_report(report)
        print(f"Report: {report}", file=sys.stderr if json else sys.stdout)
    return INTERRUPTED if result.interrupted else int(not result)
