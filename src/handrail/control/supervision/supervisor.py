"""The supervisor of one live run. Its learner calls it at every point where a change is safe."""

import math
import sys
import time
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, Protocol

from handrail.control.supervision.alerts import Alerts, news
from handrail.control.supervision.planning import MOST_FIRINGS, plan, triggers_for
from handrail.core.commands import SHAPING, Command, as_text, parse_commands
from handrail.core.errors import HandrailError, first_line
from handrail.core.finding import Finding
from handrail.diagnostics.audit import audit_again
from handrail.diagnostics.detectors.registry import Assessment
from handrail.diagnostics.result import RunAudit
from handrail.io.runs import read_record
from handrail.io.runs.files import write_arrays
from handrail.io.runs.journal import Answer, Change, Entry, append_entry, applied, read_journal
from handrail.io.runs.live import Controls, Request, latest_policy_path, waiting_requests, write_controls

NO_EPSILON = "this learner has no epsilon: only DQN and its kin explore that way"

_POLL_SECONDS = 0.2
_MILESTONES = 50


class Learner(Protocol):
    is_repeatable: bool
    """The same seed gives the same run, so its rules should not depend on the clock."""

    @property
    def step(self) -> int: ...

    @property
    def progress(self) -> float: ...

    def controls(self) -> Controls: ...

    def policy(self) -> tuple[dict[str, Any], dict[str, Any]]:
        """Its weights and description, as for a checkpoint."""

    def turn(self, hyperparameter: str, value: float) -> None: ...

    def intervene(self, table: dict[str, Any]) -> None: ...

    def roll_back(self, step: int) -> Path | None:
        """Settings that were changed stay changed. Returns where the abandoned history went."""

    def fork(self) -> Path:
        """Fork a control run, which starts at `save`, and return its record."""

    def save(self) -> None:
        """Make everything so far survive a kill, where the learner can be resumed."""


class Timer:
    """Says when a chore is due: after `seconds`, or later if it would otherwise take over `share` of the time."""

    def __init__(self, seconds: float, share: float = math.inf) -> None:
        self._seconds, self._share = seconds, share
        self._began = time.monotonic()
        self._due = self._began + seconds

    def is_due(self) -> bool:
        self._began = time.monotonic()
        return self._began > self._due

    def done(self) -> None:
        self._due = (now := time.monotonic()) + max(self._seconds, (now - self._began) / self._share)


class Supervisor:
    """Without `alerts` and rules nobody would hear of a finding, so it only takes requests.

    A `script` is another run's interventions, to be repeated at their steps.
    """

    def __init__(
        self,
        record: Path,
        learner: Learner,
        rules: Mapping[str, str],
        alerts: Alerts | None,
        script: Sequence[Answer] = (),
    ) -> None:
        self._record, self._learner, self._alerts = record, learner, alerts
        self._rules = {trigger: parse_commands(text) for trigger, text in rules.items()}
        self._journal = read_journal(record)
        self._script = list(script[sum(answer.by == "replay" for answer in applied(self._journal)) :])
        self._milestone = int(learner.progress * _MILESTONES)
        self._polls, self._shows, self._checks = Timer(_POLL_SECONDS), Timer(2, 0.005), Timer(5, 0.005)
        self._audit: RunAudit | None = None
        self._has_complained = False
        self.state = "training"
        for _ in waiting_requests(record):  # Meant for a process that has died, and their senders were told so.
            pass
        write_controls(record, controls := self._controls())
        # Now, while someone is there to hear. Collisions may yet be seen.
        for trigger, commands in self._rules.items():
            for verb in {command.verb for command in commands} & controls.refusals.keys() - set(SHAPING):
                print(f"Handrail: the rule on {trigger} cannot act: {controls.refusals[verb]}.", file=sys.stderr)
        states = [change.new for answer in applied(self._journal) if (change := answer.changed("state"))]
        if states[-1:] == ["paused"]:
            resumption = Change(what="state", old="paused", new="training")
            self._carry_out(Request(orders="resume", by="a restart"), [resumption])
            self._commit()

    def is_due(self) -> bool:
        """Whether `attend` has anything to do."""
        has_milestone = bool(self._rules) and int(self._learner.progress * _MILESTONES) > self._milestone
        return bool(self._script) or has_milestone or self._polls.is_due()

    def attend(self, is_urgent: bool = False) -> bool:
        """Returns whether to train on. While the run is paused, it does not return.

        `is_urgent` asks for a check now: a value has blown up, and the learner has yet to use it.
        """
        if is_urgent:
            self._check(is_urgent=True)
        while self._script and self._script[0].step == self._learner.step:
            answer = self._script.pop(0)
            self._carry_out(Request(orders=answer.orders, by="replay", why=answer.why), answer.changes)
            self._commit()
        if self._rules and (milestone := int(self._learner.progress * _MILESTONES)) > self._milestone:
            self._milestone = milestone
            self._check()
        if self.state == "paused" or self._polls.is_due():
            self._poll()
            self._polls.done()
        return self.state != "stopped"

    def close(self) -> None:
        """At its end a run is past its warm-up, so whoever has been listening gets a last word."""
        if self.state != "stopped" and self._alerts and (self._alerts.listener or self._audit):
            self._announce(self._assess("finished"))
        if self._alerts:
            self._alerts.flush()

    def _poll(self) -> None:
        goes_by_clock = not self._learner.is_repeatable if self._rules else self._alerts is not None
        if goes_by_clock and self._checks.is_due():
            self._check()
            self._checks.done()
        if self._shows.is_due():
            self._show()
            self._shows.done()
        self._take_requests()
        if self.state == "paused":
            print(f"Handrail: paused. To go on: handrail intervene {self._record} resume", file=sys.stderr, flush=True)
        while self.state == "paused":
            time.sleep(_POLL_SECONDS)
            self._take_requests()

    def halt(self, why: str) -> None:
        """Stop, where a rule could not keep a value that blew up from the learner."""
        self._consider(Request(orders="stop", by="Handrail", why=why), None)
        self._commit()

    def _check(self, is_urgent: bool = False) -> None:
        entries = len(self._journal)
        if self._follow_rules(self._announce(self._assess())):
            self._commit()
            answers = [each for each in self._journal[entries:] if isinstance(each, Answer)]
            if is_urgent and all(each.refusal for each in answers):
                self.halt("A value has blown up, and no rule could act.")

    def _follow_rules(self, findings: list[Finding]) -> bool:
        """Whether any answered. Each acts once at a time, or one remedy might undo another."""
        answers: dict[str, Answer] = {}
        for finding in findings:
            for trigger in triggers_for(finding, self._rules):
                answer = answers[trigger] = answers.get(trigger) or self._follow_rule(trigger, finding)
                if answer.changed("step") or self.state == "stopped":
                    return True  # The other findings were of a history that is over.
                if not answer.refusal:  # A refused one gives way to a more general.
                    break
        return bool(answers)

    def _follow_rule(self, trigger: str, finding: Finding) -> Answer:
        request = Request(orders=as_text(self._rules[trigger]), by=f"the rule on {trigger}", why=finding.message)
        if sum(answer.by == request.by for answer in applied(self._journal)) >= MOST_FIRINGS:
            return self._refuse(request, f"this rule has already acted {MOST_FIRINGS} times")
        return self._consider(request, self._rules[trigger], finding)

    def _assess(self, status: str = "running") -> Assessment:
        try:
            self._audit = audit_again(replace(read_record(self._record), status=status), self._audit)
        except Exception as error:  # No fault in a check is worth a training run.
            if not self._has_complained:
                print(f"Handrail: a check failed ({first_line(error)}). Training goes on.", file=sys.stderr)
            self._has_complained = True
            return Assessment()
        return self._audit.assessment

    def _announce(self, assessment: Assessment) -> list[Finding]:
        items = news(assessment, self._learner.step, self._journal)
        for alarm, _ in items:
            self._note(alarm)
        return [finding for _, finding in items if finding]

    def _take_requests(self) -> None:
        for request in waiting_requests(self._record):
            if self.state == "stopped":
                self._refuse(request, "the run has been stopped")
            else:
                self._consider(request, None)
            self._commit()

    def _consider(self, request: Request, commands: list[Command] | None, finding: Finding | None = None) -> Answer:
        """A request from outside comes without `commands`, as text."""
        try:
            commands = commands or parse_commands(request.orders)
            if finding is None and any(command.verb == "remedy" for command in commands):
                finding = next(iter(self._assess().findings), None)
            changes = plan(commands, self._controls(), self._learner.step, finding)
        except HandrailError as error:
            return self._refuse(request, str(error))
        return self._carry_out(request, changes)

    def _carry_out(self, request: Request, changes: list[Change]) -> Answer:
        learner, answer = self._learner, self._answer(request)
        for change in changes:
            match change.what:
                case "twin":
                    change = Change(what="twin", new=learner.fork().relative_to(self._record).as_posix())
                case "step":
                    aside = learner.roll_back(change.new)
                    answer.abandoned = aside.relative_to(self._record).as_posix() if aside else None
                    self._milestone, self._audit = int(learner.progress * _MILESTONES), None
                case "intervention":
                    learner.intervene(change.new)
                case "state":
                    self.state = change.new
                case hyperparameter:
                    learner.turn(hyperparameter, change.new)
            answer.changes.append(change)
        self._note(answer)
        return answer

    def _refuse(self, request: Request, reason: str) -> Answer:
        self._note(answer := self._answer(request, reason))
        return answer

    def _commit(self) -> None:
        self._learner.save()
        self._show()

    def _show(self) -> None:
        write_controls(self._record, self._controls())
        write_arrays(latest_policy_path(self._record), *self._learner.policy())

    def _answer(self, request: Request, refusal: str | None = None) -> Answer:
        return Answer(step=self._learner.step, refusal=refusal, **request.model_dump())

    def _note(self, entry: Entry) -> None:
        append_entry(self._record, entry)
        self._journal.append(entry)
        if self._alerts:
            self._alerts.tell(self._record.resolve().name, entry)

    def _controls(self) -> Controls:
        return self._learner.controls().model_copy(update={"is_paused": self.state == "paused"})
