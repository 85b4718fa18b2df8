"""`handrail demo`"""

import sys
from pathlib import Path
from urllib.parse import urlencode

from handrail.cli.options import Overrides


def demo(
    *,
    out: Path = Path("runs/demo"),
    seed: int = 0,
    port: int | None = None,
    by_hand: bool = False,
    overrides: Overrides = (),
) -> None:
    """Watch an over-curious agent turn reckless, be treated, and be compared with a control run.

    Parameters
    ----------
    out
        The folder for the run. Running the demonstration again resumes it.
    seed
        The same seed gives the same run.
    port
        For the dashboard.
    by_hand
        Pause at the finding, so that you can apply the remedy yourself.
    """
    from handrail.core.process import prepare_jax

    prepare_jax()
    from handrail.cli.dashboard import wait_for_interrupt
    from handrail.cli.terminal import print_effects, progress_bars
    from handrail.control.supervision.alerts import Alerts
    from handrail.core.settings import merge, parse_overrides
    from handrail.core.user_code import trust_modules
    from handrail.diagnostics.effects import effects_of
    from handrail.io.runs import read_record
    from handrail.lab.studies.study import load_study
    from handrail.lab.training.config import TrainConfig
    from handrail.lab.training.loop import train
    from handrail.ui.dashboard.hosting import Where
    from handrail.ui.dashboard.server import serving

    trust_modules(typed=overrides)
    changes = merge({"rules": {"recklessness": "pause"}} if by_hand else {}, parse_overrides(overrides))
    (settings,) = load_study("rescue", overrides=changes).variants.values()
    config, name = TrainConfig.from_table(settings.model_dump() | {"seed": seed}), f"over-curious-{seed}"
    if by_hand:
        name += "-by-hand"
    out.mkdir(parents=True, exist_ok=True)
    with serving(out, Where(port=port)) as address:
        print(
            "Behaviour is judged after a warm-up of 60% of training. "
            f"Meanwhile, open\n{address}#{urlencode({'run': name})}",
            flush=True,
        )
        with progress_bars({name: 1}) as show:
            train(config, out / name, True, lambda fraction: show(name, fraction), Alerts())
        print_effects(effects_of(read_record(out / name)))
        if sys.stdin.isatty():
            print("The dashboard stays up until Ctrl-C.")
            wait_for_interrupt()
