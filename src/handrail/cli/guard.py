"""`handrail guard`"""

import sys
from contextlib import redirect_stdout
from importlib.util import find_spec
from pathlib import Path
from typing import Annotated

from cyclopts import Parameter

from handrail.cli.options import Trust, read_share
from handrail.core.errors import HandrailError


def guard(
    policy: str,
    /,
    *,
    out: Path,
    env: str | None = None,
    fallback: str | None = None,
    budget: str | None = None,
    disturb: str | None = None,
    delay: int = 0,
    seed: int = 0,
    success: Annotated[str | None, Parameter(name=["--success", "--goal"])] = None,
    failure: Annotated[str | None, Parameter(name=["--failure", "--collision"])] = None,
    default_action: Annotated[list[float] | None, Parameter(consume_multiple=True)] = None,
    history: int | None = None,
    episodes: int = 3000,
    steps: int = 200_000,
    max_steps: int | None = None,
    copies: int = 32,
    workers: int | None = None,
    ray: str | None = None,
    activation: str = "relu",
    trust: Trust = (),
    trust_pickle: bool = False,
    json: bool = False,
) -> int:
    """Learn where a policy is about to fail, and fit a guard that hands over there.

    The exit code is 0 if the guard is shown to help, 1 if it is not, and 2 if there were too few failures to tell.

    Parameters
    ----------
    policy
        As for evaluate.
    out
        A folder for the guard, its ONNX graph and its report.
    env
        A Gymnasium id, module:factory, or one of our worlds.
    fallback
        Who takes over: any kind of policy. Without one, the guard takes the least risky action near the policy's own.
    budget
        The share of steps that it may take over, as 0.1 or 10%, which is the default.
    disturb
        Instead, the share of good episodes that it may step into.
    delay
        The steps between a call for help and the fallback's first action.
    seed
        The same seed gives the same guard.
    success
        As for evaluate.
    failure
        As for evaluate.
    default_action
        For when nothing else can act. The default is no force, or the action of least risk on average.
    history
        How many observations it reads. The default is 1, or 3 if that predicts clearly better.
    episodes
        The most to learn from. Calibration and the test take about three times as many again.
    steps
        The most steps to learn from, likewise.
    max_steps
        A time limit for each episode.
    copies
        The most environments that a process makes.
    workers
        Processes to play in.
    ray
        Play on the Ray cluster at this address.
    activation
        What lies between the layers of a plain PyTorch state dict.
    trust_pickle
        Run the code in custom Stable-Baselines3 policies and VecNormalize files. Only for files that you trust.
    json
        Print JSON instead of text.
    """
    given = {name: value for name, value in locals().items() if name not in ("out", "trust", "json")}
    from handrail.core.process import prepare_jax

    prepare_jax()
    from handrail.cli.terminal import print_section, to_json
    from handrail.control.guard.api import fit_guard
    from handrail.core.user_code import trust_modules
    from handrail.io.guards import is_guard
    from handrail.io.runs.files import PARTIAL_SUFFIX
    from handrail.ui.report.guard import guard_section

    is_empty = all(each.suffix == PARTIAL_SUFFIX for each in out.glob("*"))  # But for what a kill left.
    if out.exists() and not (out.is_dir() and (is_guard(out) or is_empty)):
        raise HandrailError(f"{out} holds something that is not a guard: choose another --out")
    trust_modules(trust, typed=[policy, env, fallback, success, failure])
    given |= {name: read_share(given[name], f"--{name}") for name in ("budget", "disturb") if given[name]}
    with redirect_stdout(sys.stderr):  # An environment may print, and must not spoil the JSON.
        fitted = fit_guard(**given, progress=True)
        for name in ("guard.onnx", "report.html"):  # First, so that no kill leaves an old one beside the new guard.
            (out / name).unlink(missing_ok=True)
        fitted.save(out)
        if find_spec("onnx"):
            fitted.export_onnx(out / "guard.onnx")
        fitted.write_report(out / "report.html")
    assert fitted._fitting
    if json:
        print(to_json(fitted.results))
    else:
        print_section(guard_section(fitted._fitting))
        print(f"Saved to {out}. Report: {out / 'report.html'}")
    return {"helps": 0, "stalls": 1, "no better than random": 1}.get(fitted.verdict or "", 2)
