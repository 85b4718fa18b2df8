"""`handrail intervene`"""

from pathlib import Path
from typing import Annotated

from cyclopts import Parameter

_PATIENCE_SECONDS = 60


def intervene(
    run: Path,
    commands: list[str],
    /,
    *,
    why: str = "",
    twin: Annotated[bool, Parameter(name=["--control-run", "--twin"])] = False,
) -> None:
    """Change a run while it trains: one of ours, or a Stable-Baselines3 run that has the callback.

    Parameters
    ----------
    run
        The run's folder.
    commands
        One or more of: pause, resume, stop; epsilon, curiosity, rehearsal or learning-rate, with a value or a factor
        such as x0.5; method 0 to 4, penalty, budget, budget-start, budget-rate or budget-ceiling, with a value;
        rollback, with a step or to the last checkpoint; remedy, for the gravest finding. For example: rollback
        learning-rate x0.5
    why
        The reason, for the run's journal.
    twin
        First fork a control run, which trains on unchanged, to compare with.
    """
    from handrail.control.supervision.sending import send

    answer = send(run, " ".join(["twin", *commands] if twin else commands), why, "the command line", _PATIENCE_SECONDS)
    if answer is None:
        print("The run is busy, and has not answered yet. The request stands, and the journal will have the answer.")
    else:
        print(f"Step {answer.step:,}: {answer}")
