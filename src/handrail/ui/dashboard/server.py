"""The dashboard's routes for runs."""

import time
from collections.abc import Iterator, Mapping
from contextlib import closing, contextmanager
from pathlib import Path

from pydantic import BaseModel
from starlette.applications import Starlette
from starlette.concurrency import run_in_threadpool
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from handrail.control.supervision.alerts import Alerts
from handrail.control.supervision.sending import send
from handrail.core.errors import HandrailError
from handrail.io.policies.loading import Loader
from handrail.ui.dashboard import evaluations
from handrail.ui.dashboard.board import Board, Slot
from handrail.ui.dashboard.clips import ClipRenderer
from handrail.ui.dashboard.comparing import comparison_view
from handrail.ui.dashboard.evaluations import Evaluator
from handrail.ui.dashboard.hosting import PRIVATE, Where, application_of, body_of, hosted, json_of, page_from
from handrail.ui.dashboard.views import overview, run_view
from handrail.ui.report.document import vega_bundle

_PATIENCE_SECONDS, _LAST_STEP = 20, 2**62


class _Commands(BaseModel):
    run: str
    orders: str
    why: str = ""


def application(board: Board, clip_renderer: ClipRenderer, evaluator: Evaluator, may_be_framed: bool) -> Starlette:
    """No route takes a path: a run is known only by the name under which the board found it."""

    def slot_of(name: str) -> Slot:
        if (slot := board.find(name)) is None:
            raise HTTPException(404, "There is no such run in the watched folder.")
        slot.viewed_at = time.monotonic()
        return slot

    def page(request: Request) -> Response:
        return page_from("dashboard.html", may_be_framed, folder=board.root.resolve().name)

    def charting(request: Request) -> Response:
        return Response(vega_bundle(), media_type="text/javascript", headers=PRIVATE)

    def view(request: Request) -> Response:
        asked, steps = (
            request.query_params,
            (_whole_number(request, "from", 0), _whole_number(request, "to", _LAST_STEP)),
        )
        if names := list(dict.fromkeys(asked.getlist("compare"))):
            for name in filter(board.find, names):
                slot_of(name)
            return json_of(comparison_view(board, names, "groups" in asked, steps))
        if "run" not in asked:
            return json_of(overview(board))
        return json_of(run_view(asked["run"], slot_of(asked["run"]), clip_renderer, evaluator, steps))

    def failure(request: Request) -> Response:
        evaluated, number = (
            evaluator.latest.get(request.query_params.get("run", "")),
            _whole_number(request, "number", 0),
        )
        if not evaluated or number >= len(evaluated.clips) or evaluated.number != _whole_number(request, "take", 0):
            raise HTTPException(404, "There is no such clip.")
        return Response(evaluated.clips[number][1], media_type="video/mp4", headers=PRIVATE)

    async def evaluate(request: Request) -> Response:
        asked = await body_of(request, evaluations.Request)
        if not (reading := slot_of(asked.run).readings.get(asked.run)):
            raise HandrailError("the run has not been read")
        await run_in_threadpool(evaluator.start, reading.audit.run, asked)
        return json_of({"message": "Evaluating. The result will appear under the form."})

    def clip(request: Request) -> Response:
        clip_set, number = (
            clip_renderer.latest(request.query_params.get("run", "")),
            _whole_number(request, "number", 0),
        )
        if number >= len(clip_set.clips) or clip_set.version != _whole_number(request, "take", 0):
            raise HTTPException(404, "There is no such clip.")
        return Response(clip_set.clips[number][2], media_type="video/mp4", headers=PRIVATE)

    async def intervene(request: Request) -> Response:
        asked = await body_of(request, _Commands)
        if (slot := slot_of(asked.run)).problem:
            raise HandrailError(slot.problem)
        arguments = slot.source.folder, asked.orders, asked.why, "the dashboard", _PATIENCE_SECONDS
        answer = await run_in_threadpool(send, *arguments)
        return json_of({"message": str(answer or "The run is busy. The request stands: watch the journal.")})

    reads = {"/": page, "/vega.js": charting, "/view": view, "/clip": clip, "/failure": failure}
    writes = {"/interventions": intervene, "/evaluations": evaluate}
    routes = [Route(path, handler) for path, handler in reads.items()]
    return application_of([*routes, *(Route(path, handler, methods=["POST"]) for path, handler in writes.items())])


@contextmanager
def serving(
    root: Path,
    where: Where,
    env: str | None = None,
    alerts: Alerts | None = None,
    columns: Mapping[str, str] | None = None,
    trust_pickle: bool = False,
    may_be_framed: bool = False,
) -> Iterator[str]:
    """Yields the address to open."""
    loader = Loader(trust_pickle=trust_pickle)
    with (
        closing(Board(root, alerts, columns or {}, loader)) as board,
        closing(ClipRenderer(env, loader)) as clip_renderer,
        closing(Evaluator(env, loader)) as evaluator,
        hosted(application(board, clip_renderer, evaluator, may_be_framed), where) as address,
    ):
        yield address


def _whole_number(request: Request, name: str, default: int) -> int:
    text = request.query_params.get(name) or str(default)
    if not (text.isascii() and text.isdecimal() and len(text) < 20):
        raise HTTPException(400, f"{name} must be a whole number.")
    return min(int(text), _LAST_STEP)
