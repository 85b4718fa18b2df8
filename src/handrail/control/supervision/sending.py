"""Ask a live run for something, from another process, and wait for its answer."""

import time
from pathlib import Path

from handrail.core.commands import as_text, parse_commands
from handrail.core.errors import HandrailError
from handrail.io.runs import is_record, read_header
from handrail.io.runs.journal import Answer, read_journal
from handrail.io.runs.live import Request, has_writer, post_request, read_controls

MAX_WHY_LENGTH = 2000
_POLL_SECONDS = 0.05


def send(record: Path, commands: str, why: str, by: str, patience: float) -> Answer | None:
    """None if the run has not answered within `patience` seconds: the request then still stands."""
    request = Request(orders=as_text(parse_commands(commands)), by=by, why=" ".join(why.split()))
    if len(why) > MAX_WHY_LENGTH:
        raise HandrailError(f"a reason may be at most {MAX_WHY_LENGTH:,} characters long")
    if reason := why_unreachable(record):
        raise HandrailError(reason)
    path, deadline = post_request(record, request), time.monotonic() + patience
    while path.exists() and has_writer(record):
        if time.monotonic() > deadline:
            return None
        time.sleep(_POLL_SECONDS)
    path.unlink(missing_ok=True)

    answer = next((each for each in read_journal(record) if isinstance(each, Answer) and each.id == request.id), None)
    if answer is None or answer.refusal:
        raise HandrailError(answer.refusal if answer else "the run ended before it could take the request")
    return answer


def why_unreachable(record: Path) -> str | None:
    if not record.exists():
        return f"{record} does not exist"
    if not is_record(record):
        return f"{record} is not a Handrail record: only our trainers, the callback and Recorder take commands"
    header = read_header(record)
    if header.status != "running":
        return f"there is no live run to take it: this one {_ENDINGS[header.status]}"
    if not has_writer(record):
        return "there is no live run to take it: this one's process has died"
    if header.source == "gymnasium":
        return "handrail.RecordRun records this run, and has no hold on its learner: use HandrailCallback or Recorder"
    return None if read_controls(record) else "the run is not taking commands yet: try again in a moment"


_ENDINGS = {"finished": "has finished", "interrupted": "was stopped", "failed": "has failed"}
