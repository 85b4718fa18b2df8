"""What it takes to train a recorded run again: its config, and its interventions at their steps."""

from pathlib import Path

from handrail.errors import HandrailError
from handrail.runs import is_record, read_header
from handrail.runs.journal import Answer, Change, applied, read_journal
from handrail.training.config import TrainConfig


def replay_of(record: Path) -> tuple[TrainConfig, list[Answer]]:
    """What its rules did is in the script, so they are left out. So are pauses and twins, which change nothing."""
    header = read_header(record) if is_record(record) else None
    if header is None or header.source != "handrail" or header.config.get("stack") == "sb3":
        raise HandrailError(f"{record} is not a run of Handrail's own trainers, so it cannot be replayed")
    answers = applied(read_journal(record))

    def matters(change: Change, answer: Answer) -> bool:
        if change.what == "state":
            return change.new == "stopped" and answer is answers[-1] and header.status == "interrupted"
        return change.what != "twin"

    script = [
        answer.model_copy(update={"changes": changes})
        for answer in answers
        if (changes := [change for change in answer.changes if matters(change, answer)])
    ]
    return TrainConfig.from_table(header.config | {"rules": {}}), script
