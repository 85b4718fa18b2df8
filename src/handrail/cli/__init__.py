"""The command line. A command parses, calls the library and prints; each imports only what it needs."""

import os
import sys
from collections.abc import Sequence
from typing import NoReturn

from cyclopts import App, CycloptsError, Parameter

from handrail.cli.audit import audit
from handrail.cli.check import check
from handrail.cli.dashboard import dashboard
from handrail.cli.demo import demo
from handrail.cli.evaluate import evaluate
from handrail.cli.guard import guard
from handrail.cli.intervene import intervene
from handrail.cli.options import BAD_INPUT, INTERRUPTED
from handrail.cli.play import play
from handrail.cli.repair import repair
from handrail.cli.replay import replay
from handrail.cli.scenarios import scenarios
from handrail.cli.study import study
from handrail.cli.train import train
from handrail.cli.what_if import what_if
from handrail.core import VERSION
from handrail.core.errors import HandrailError

app = App(
    name="handrail",
    help="Tells you whether a reinforcement-learning agent can be trusted, and when to step in.",
    version=VERSION,
    help_format="plaintext",
    default_parameter=Parameter(negative=()),
    result_action="return_value",
)
_FOR_ANY_AGENT = check, audit, evaluate, replay, repair, guard, dashboard, intervene, play, what_if
for command in (*_FOR_ANY_AGENT, train, study, scenarios, demo):
    app.command(command)
app.command(dashboard, name="watch", show=False)


def run(arguments: Sequence[str]) -> int:
    """Run one command, and return its exit code."""
    try:
        return app(arguments, exit_on_error=False, print_error=False) or 0
    except (HandrailError, CycloptsError) as error:
        return _refuse(str(error))
    except BrokenPipeError:  # The reader, such as `head`, has all that it wants.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 0
    except OSError as error:
        return _refuse(f"{error.filename}: {error.strerror}" if error.filename else str(error))
    except KeyboardInterrupt:
        print("handrail: interrupted. A run that was training is saved, and can be resumed.", file=sys.stderr)
        return INTERRUPTED


def main() -> NoReturn:
    os.environ.setdefault("PYTHONSAFEPATH", "1")  # Or a worker would import a socket.py from the working folder.
    sys.exit(run(sys.argv[1:]))


def _refuse(message: str) -> int:
    print(f"handrail: error: {' '.join(message.split())}", file=sys.stderr)
    return BAD_INPUT
