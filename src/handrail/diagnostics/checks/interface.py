"""Gymnasium's own checker, with its complaints as findings."""

import re
import warnings
from typing import Any

import gymnasium
from gymnasium.utils.env_checker import check_env

from handrail.core.errors import first_line
from handrail.core.finding import Finding, Severity

_KINDS = {
    r"determin|seed|random number": "bad-episodes",
    r"\bobs|observation": "bad-observations",
    r"action": "bad-actions",
}
# Matters of taste, or of rendering, or measured better by the other checks.
_IGNORED = re.compile(
    r"unwrapped|infinity|-?inf\b|symmetric and normalized|render|spec|unconventional shape|not within the observation"
    r"|are equal|is a NaN|is an inf|deprecat|precision lowered|pkg_resources",
    re.IGNORECASE,
)


def gymnasium_findings(env: gymnasium.Env[Any, Any]) -> list[Finding]:
    complaints: list[tuple[Severity, str]] = []
    with warnings.catch_warnings(record=True, action="always") as heard:
        try:
            check_env(env, skip_render_check=True, skip_close_check=True)
        except Exception as error:  # It asserts, and the user's code may raise anything.
            complaints.append(("warning", first_line(error)))
    texts = [re.sub(r"\x1b\[\d+m|WARN: ", "", str(each.message)) for each in heard if "WARN: " in str(each.message)]
    complaints += [("info", text) for text in dict.fromkeys(texts) if not _IGNORED.search(text)]
    return [
        Finding(_kind_of(text), severity, f"Gymnasium's checker says: {text[:300]}", {"by": "gymnasium"})
        for severity, text in complaints
    ]


def _kind_of(text: str) -> str:
    return next((kind for words, kind in _KINDS.items() if re.search(words, text, re.IGNORECASE)), "bad-interface")
