"""Commands to a live run, as people type them: "rollback, learning-rate x0.5"."""

import math
import re
from decimal import Decimal
from typing import Literal, NamedTuple, cast, get_args

from handrail.core.errors import HandrailError, nearest

HYPERPARAMETERS = {"epsilon": 1.0, "curiosity": 1000.0, "learning-rate": 1.0, "rehearsal": 0.5}
"""The settings that can move in mid-run, and the most that each may be."""
SHAPING = ("method", "penalty", "budget", "budget-start", "budget-rate", "budget-ceiling")
LEAST_PENALTY, GREATEST_PENALTY = 1e-3, 1e3
"""The range of a collision budget's penalty."""
_WITHOUT_A_VALUE = ("pause", "resume", "stop", "twin", "remedy")
Verb = Literal[
    "pause",
    "resume",
    "stop",
    "twin",
    "remedy",
    "rollback",
    "epsilon",
    "curiosity",
    "learning-rate",
    "rehearsal",
    "method",
    "penalty",
    "budget",
    "budget-start",
    "budget-rate",
    "budget-ceiling",
]
VERBS = get_args(Verb)
MAX_LENGTH = 500

_OTHER_SPELLINGS = {
    r"roll[ -]back": "rollback",
    r"control[ -]run": "twin",  # Its name in the journal.
    r"learning rate|\blr\b": "learning-rate",
    r"curiosity[ .-]strength": "curiosity",
    r"budget (start|rate|ceiling)": r"budget-\1",
    r"\b(and|then|set|to|step)\b": "",
    r"[x*] *(?=[\d.])": " x",
    r"(?<=\d) %": "%",
}
_POWERS = {"%": -2, "k": 3, "m": 6}
_SHARES = ("epsilon", "rehearsal", "budget", "budget-rate")
"""For these 50% is 0.5. For any other it is half of what it was."""
_GROUPED_STEP = re.compile(r"rollback[ =]*[1-9]\d{0,2}(,\d{3})+")


class Command(NamedTuple):
    verb: Verb
    value: float | None = None
    is_factor: bool = False

    def __str__(self) -> str:
        return self.verb if self.value is None else f"{self.verb} {'x' * self.is_factor}{self.value:.12g}"


def parse_commands(text: str) -> list[Command]:
    if len(text) > MAX_LENGTH:
        raise HandrailError(f"commands may be at most {MAX_LENGTH} characters long")
    text = " ".join(re.sub(r"(?<=[a-z])_", "-", text.lower()).split())
    for spelling, usual in _OTHER_SPELLINGS.items():
        text = re.sub(spelling, usual, text)
    text = _GROUPED_STEP.sub(lambda found: found[0].replace(",", ""), text)

    commands: list[Command] = []
    for word in re.findall(r"[^ ,;=]+", text):
        if word in VERBS:
            commands.append(Command(cast(Verb, word)))
        elif (value := _number(word.removeprefix("x"))) is None:
            raise HandrailError(
                f"{word!r} is not a command; the nearest is {nearest(word, VERBS)!r} of {', '.join(VERBS)}"
            )
        elif commands and commands[-1].value is None:
            is_factor = word.startswith("x") or (word.endswith("%") and commands[-1].verb not in _SHARES)
            commands[-1] = Command(commands[-1].verb, value, is_factor)
        else:
            raise HandrailError(
                f"the number {word} belongs to no command: write decimals with a point, as in epsilon 0.1"
            )
    _check_together([command.verb for command in commands])
    return [_checked(command) for command in commands]


def as_text(commands: list[Command]) -> str:
    return ", ".join(map(str, commands))


def _number(word: str) -> float | None:
    try:
        return float(Decimal(word[:-1]).scaleb(_POWERS[word[-1]])) if word[-1:] in _POWERS else float(word)
    except (ValueError, ArithmeticError):
        return None


def _check_together(verbs: list[str]) -> None:
    if not verbs:
        raise HandrailError(f"give a command: {', '.join(VERBS)}")
    if twice := next((verb for verb in verbs if verbs.count(verb) > 1), None):
        raise HandrailError(f"{twice} is given twice")
    if len({"pause", "resume", "stop"}.intersection(verbs)) > 1:
        raise HandrailError("give only one of pause, resume and stop")


def _checked(command: Command) -> Command:
    verb, value, is_factor = command
    if value is None:
        if verb in HYPERPARAMETERS or verb in SHAPING:
            raise HandrailError(f"{verb} needs a value, as in {verb} {2 if verb == 'method' else 0.1}")
    elif verb in _WITHOUT_A_VALUE:
        raise HandrailError(f"{verb} takes no value")
    elif not 0 <= value < math.inf:
        raise HandrailError(f"{verb} must be 0 or more, and finite, not {value}")
    elif is_factor and verb not in HYPERPARAMETERS:
        raise HandrailError(f"{verb} takes a value, not a factor")
    elif verb in ("rollback", "method") and not value.is_integer():
        raise HandrailError(f"{verb} takes a whole number, not {value}")
    return command
