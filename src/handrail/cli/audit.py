"""`handrail audit`"""

import sys
from contextlib import redirect_stdout
from pathlib import Path
from typing import Literal

from handrail.cli.options import FiguresFolder, Repeated, read_columns, read_share


def audit(
    paths: list[Path],
    /,
    *,
    probes: Path | None = None,
    env: str | None = None,
    column: Repeated = (),
    detector: Repeated = (),
    mute: Repeated = (),
    max_failure_rate: str | None = None,
    activation: str = "relu",
    trust_pickle: bool = False,
    report: Path | None = None,
    figures: FiguresFolder = None,
    json: bool = False,
    fail_on: Literal["warning", "critical"] | None = None,
) -> int:
    """Say what went wrong in finished or running training, why, and which checkpoint to keep.

    Parameters
    ----------
    paths
        Folders of runs, logs, tables or checkpoints, ours or another tool's; or module:function for a Q-function.
    probes
        States in which the choice of action matters: an .npy array, a scenario TOML file, paper or hundred.
    env
        A Gymnasium id, or module:factory, in which to try the last checkpoint, find probe states or set up scenarios.
    column
        SIGNAL=NAME: the column or tag that holds step, reward, length, goals or collisions. Repeat it for more.
    detector
        module:function, your own detector. It takes a run, and returns None or a message. Repeat it for more.
    mute
        A kind of finding not to look for, such as timidity. Repeat it for more.
    max_failure_rate
        The share of episodes that a settled agent may end in a crash, such as 0.05 or 5%. By default, a tenth.
    activation
        What lies between the layers of a plain PyTorch state dict: relu, leaky_relu, elu, gelu, silu, sigmoid or tanh.
    trust_pickle
        Run the code in custom Stable-Baselines3 policies and VecNormalize files. Only for files that you trust.
    report
        Write an HTML report to this file.
    json
        Print JSON instead of text.
    fail_on
        Exit with 1 on a finding this severe or worse, and with 2 if a run is unreadable, unchecked or cut short.
    """
    from handrail.cli.terminal import print_audits, to_json
    from handrail.core.user_code import import_named
    from handrail.diagnostics import api

    with redirect_stdout(sys.stderr):  # An environment may print, and must not spoil the JSON.
        result = api.audit(
            paths,
            probes=probes,
            env=env,
            columns=read_columns(column),
            activation=activation,
            trust_pickle=trust_pickle,
            detectors=[import_named(name) for name in detector],
            mute=[name for names in mute for name in names.split(",")],
            max_failure_rate=read_share(max_failure_rate, "--max-failure-rate") if max_failure_rate else None,
        )
    if report:
        result.write_report(report)
    if figures:
        result.export_figures(figures)
    if json:
        print(to_json(result.to_json()))
    else:
        print_audits(result.runs)
        print(f"Report: {report}" if report else "Add --report FILE.html for figures.")
    return int(fail_on is not None and result.fails(fail_on))
