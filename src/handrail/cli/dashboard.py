"""`handrail dashboard`"""

import sys
import time
from contextlib import suppress
from pathlib import Path
from typing import Annotated

from cyclopts import Parameter, validators

from handrail.cli.options import Notify, Repeated, Trust, read_columns


def dashboard(
    folder: Path,
    /,
    *,
    port: int | None = None,
    host: str = "127.0.0.1",
    public_url: str | None = None,
    env: str | None = None,
    column: Repeated = (),
    notify: Notify = None,
    trust: Trust = (),
    patience: Annotated[float, Parameter(validator=validators.Number(gt=0, lte=86_400))] = 10,
    trust_pickle: bool = False,
) -> None:
    """Serve a live dashboard of every run under a folder, from which you can step in.

    Parameters
    ----------
    folder
        Holds runs, live or finished, ours or another tool's. More may appear in it later. Or it is a guard,
        whose agent then plays, and hands over to you.
    port
        The default is 8470, or any free one if that is taken.
    host
        The address to listen on. Any other than this machine's own lets others connect, without encryption.
    public_url
        Where a proxy, such as nginx or JupyterHub, shows this server: that name and origin are allowed too, and the
        token is still needed. {port} stands for the port.
    env
        A Gymnasium id, or module:factory, in which to play agents whose records name no other environment.
    column
        SIGNAL=NAME: the column or tag that holds step, reward, length, goals or collisions. Repeat it for more.
    patience
        The seconds that a guarded agent waits for you, before it takes its safe default.
    trust_pickle
        Run the code in custom Stable-Baselines3 policies and VecNormalize files. Only for files that you trust.
    """
    from handrail.control.supervision.alerts import Alerts
    from handrail.core.user_code import trust_modules
    from handrail.io.guards import is_guard
    from handrail.ui.dashboard.access import is_loopback
    from handrail.ui.dashboard.hosting import Where
    from handrail.ui.dashboard.server import serving

    trust_modules(trust)
    where = Where(host, port, public_url)
    if is_guard(folder := folder.expanduser()):
        from handrail.ui.dashboard.takeover import serving_guard

        server, words = (
            serving_guard(folder, where, env, patience, trust_pickle),
            f"Guarding with {folder}. Ctrl-C ends this.",
        )
    else:
        server, words = (
            serving(folder, where, env, Alerts(notify), read_columns(column), trust_pickle),
            f"Watching {folder}. Ctrl-C ends this, and leaves training alone.",
        )
    with server as address:
        print(f"{words} Open\n{address}", flush=True)
        if not is_loopback(host):
            print(
                "Other machines can connect, and the token travels unencrypted. An SSH tunnel is safer.",
                file=sys.stderr,
            )
        wait_for_interrupt()


def wait_for_interrupt() -> None:
    with suppress(KeyboardInterrupt):
        while True:
            time.sleep(1)
