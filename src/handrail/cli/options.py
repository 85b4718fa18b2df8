"""Options and exit codes that several commands share."""

from pathlib import Path
from typing import Annotated

from cyclopts import Parameter

from handrail.core.errors import HandrailError

BAD_INPUT, INTERRUPTED = 2, 130

Repeated = Annotated[tuple[str, ...], Parameter(show_default=False, json_list=False)]
Overrides = Annotated[
    Repeated,
    Parameter(
        name="--set", help="Change a setting, as KEY=VALUE; for example agent.replay_size=10000. Repeat it for more."
    ),
]
WorldOverrides = Annotated[
    Repeated, Parameter(name="--set", help="Change a setting of the world, as world.KEY=VALUE. Repeat it for more.")
]
Notify = Annotated[
    str | None,
    Parameter(help="Also tell each new warning to a webhook's address, as JSON, or to your module:function."),
]
Trust = Annotated[
    Repeated,
    Parameter(
        help="Let a study, a record or a case run the code that it names in this module of yours. Repeat it for more."
    ),
]
FiguresFolder = Annotated[
    Path | None, Parameter(help="Also write every figure to this folder as SVG, PNG and PDF, with its data as CSV.")
]
Success = Annotated[
    str | None,
    Parameter(
        name=["--success", "--goal"], help="The info key that reports a success, if it is not goal or is_success."
    ),
]
Failure = Annotated[
    str | None,
    Parameter(
        name=["--failure", "--collision"],
        help="The info key that reports a failure, if it is not collision, crashed or cost.",
    ),
]


def read_share(text: str, flag: str) -> float:
    try:
        return float(text.strip().removesuffix("%")) / (100 if "%" in text else 1)
    except ValueError:
        raise HandrailError(f"{flag} takes numbers such as 0.05 or 5%, not {text!r}") from None


def read_columns(assignments: tuple[str, ...]) -> dict[str, str]:
    columns = {}
    for assignment in assignments:
        signal, _, name = (part.strip() for part in assignment.partition("="))
        if not (signal and name):
            raise HandrailError(f"--column takes SIGNAL=NAME, such as collisions=n_crashes, not {assignment!r}")
        columns[signal.lower()] = name
    return columns
