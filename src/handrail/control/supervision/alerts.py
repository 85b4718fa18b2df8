"""Tell people of findings and interventions: in the terminal, by their function, or at their webhook."""

import html
import json
import re
import sys
import threading
import time
import urllib.error
import urllib.request
from collections.abc import Callable
from functools import partial
from http import HTTPStatus
from typing import Any

from handrail.core.errors import HandrailError, first_line
from handrail.core.finding import Finding, Severity, rank
from handrail.core.user_code import import_named
from handrail.diagnostics.causes import SET_UP
from handrail.diagnostics.detectors.registry import Assessment
from handrail.diagnostics.trackers import sender_for
from handrail.io.runs.journal import Alarm, Answer, Entry

Listener = Any
"""A function of one dict, a webhook's address, an experiment tracker, or None."""

_WEBHOOK_SECONDS, _LAST_WAIT_SECONDS = 10, 3
_TRIES, _LONGEST_RETRY_SECONDS = 5, 60
_DISCORD_CHARACTERS = 2000


class Alerts:
    """A listener is called from another thread, so that training never waits for it or dies with it."""

    def __init__(self, listener: Listener = None) -> None:
        self.listener = _as_function(listener)
        self._sender: threading.Thread | None = None

    def tell(self, run: str, entry: Entry) -> None:
        cause = f" By {entry.by}{f': {entry.why}' if entry.why else '.'}" if isinstance(entry, Answer) else ""
        text = "".join(filter(str.isprintable, f"{run}, step {entry.step:,}: {entry}{cause}"))
        print(f"Handrail: {text}", file=sys.stderr, flush=True)
        if self.listener:
            notice = {"text": text, "run": run, **entry.model_dump(mode="json")}
            sender = threading.Thread(target=self._deliver, args=(notice, self._sender), daemon=True)
            sender.start()
            self._sender = sender

    def flush(self) -> None:
        """Give the last notices a moment to leave, in case the process is about to end."""
        if self._sender:
            self._sender.join(_LAST_WAIT_SECONDS)

    def _deliver(self, notice: dict[str, Any], earlier: threading.Thread | None) -> None:
        assert self.listener
        if earlier:
            earlier.join()
        try:
            self.listener(notice)
        except Exception as error:  # The user's code, or their server, may fail in any way.
            print(f"Handrail: a notice could not be delivered ({first_line(error)}).", file=sys.stderr)


def news(assessment: Assessment, step: int, journal: list[Entry]) -> list[tuple[Alarm, Finding | None]]:
    """A warning is told once, again if it grows graver, and when no trace of it is left. A rollback starts afresh."""
    told: dict[str, Severity] = {}
    for entry in journal:
        if isinstance(entry, Alarm):
            told[entry.kind] = "info" if entry.severity == "clear" else entry.severity
        elif entry.changed("step"):
            told.clear()
    items: list[tuple[Alarm, Finding | None]] = []
    for finding in assessment.findings:
        if rank(finding.severity) > rank(told.get(finding.kind, "info")):
            told[finding.kind] = finding.severity
            items.append((Alarm.model_validate(vars(finding) | {"step": step}), finding))
    absent = set(assessment.checked) - {finding.kind for finding in assessment.findings}
    if assessment.is_still_bad:  # One bad behaviour gives way to another, or falls just under its threshold.
        absent &= set(SET_UP)
    over = [kind for kind, severity in told.items() if kind in absent and severity != "info"]
    return items + [(Alarm(step=step, kind=kind, severity="clear", message="It is over."), None) for kind in over]


def _as_function(listener: Listener) -> Callable[[dict[str, Any]], Any] | None:
    if isinstance(listener, str):
        if listener.lower().startswith(("http://", "https://")):
            return partial(_post, listener)
        if "/" in listener or ":" not in listener:
            raise HandrailError("notify takes a function, or a webhook's address that begins with https:// or http://")
        listener = import_named(listener)
    elif send := sender_for(listener):
        return lambda told: send(
            told.get("kind", "interventions"), told.get("severity", "info"), told["text"], told["step"]
        )
    if not (listener is None or callable(listener)):
        raise HandrailError(
            f"notify takes a function, a webhook's address or a tracker, not a {type(listener).__name__}"
        )
    return listener


def _post(url: str, notice: dict[str, Any]) -> None:
    # Slack shows `text`, and Discord `content`. Neither may read a run's name as a call to everyone.
    for_slack = {"text": html.escape(notice["text"], quote=False)}
    for_discord = {"content": notice["text"][:_DISCORD_CHARACTERS], "allowed_mentions": {"parse": []}}
    headers = {"Content-Type": "application/json", "User-Agent": "Handrail"}
    request = urllib.request.Request(url, json.dumps(notice | for_slack | for_discord).encode(), headers)
    for tries_left in reversed(range(_TRIES)):
        try:
            urllib.request.urlopen(request, timeout=_WEBHOOK_SECONDS).close()
            return
        except urllib.error.HTTPError as error:
            if error.code != HTTPStatus.TOO_MANY_REQUESTS or not tries_left:
                raise
            asked = re.fullmatch(r"\d+(\.\d+)?", error.headers.get("Retry-After", ""))
            time.sleep(min(float(asked[0]) if asked else 1, _LONGEST_RETRY_SECONDS))
