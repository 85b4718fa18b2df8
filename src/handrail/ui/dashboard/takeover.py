"""The page on which a person takes over from a guarded agent."""

import base64
import io
import secrets
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import gymnasium
from PIL import Image
from pydantic import BaseModel
from starlette.applications import Starlette
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from handrail.control.guard.guard import Guard, load_guard
from handrail.control.guard.takeover import Takeover
from handrail.core.errors import HandrailError
from handrail.core.user_code import check_trusted
from handrail.evaluation.reliability.drawing import drawable, picture_of
from handrail.ui.dashboard.hosting import Where, application_of, body_of, hosted, json_of, page_from

_PICTURE_SIZE = (960, 540)


class _Answer(BaseModel):
    turn: int
    choice: int | str


@contextmanager
def serving_guard(folder: Path, where: Where, env: str | None, patience: float, trust_pickle: bool) -> Iterator[str]:
    """Yields the address to open. The agent starts when that is first opened."""
    guard = _without_delay(load_guard(folder, trust_pickle=trust_pickle))
    saved = guard._description
    if not (env or saved.env):
        raise HandrailError("the guard does not say how to make its environment: give it with --env")
    for name in (None if env else saved.env, saved.failure):
        if isinstance(name, str):
            check_trusted(name)
    with drawable(env or saved.env) as single:
        takeover = Takeover(
            guard, single, folder if folder.is_dir() else folder.parent, patience, lambda: _picture(single)
        )
        player = threading.Thread(target=takeover.play, args=(secrets.randbelow(2**30),), daemon=True)
        with hosted(_application(takeover, player, folder.resolve().name, patience), where) as address:
            try:
                yield address
            finally:
                takeover.stop()
                if player.ident:
                    player.join()


def _without_delay(guard: Guard) -> Guard:
    """Here the world waits for the person."""
    return Guard(guard._description.model_copy(update={"delay": 0}), guard._arrays, *guard._parts[:2])


def _application(takeover: Takeover, player: threading.Thread, name: str, patience: float) -> Starlette:
    def page(request: Request) -> Response:
        return page_from(
            "takeover.html", name=name, labels=takeover.labels, default=takeover.default, patience=patience
        )

    async def state(request: Request) -> Response:
        if not player.ident:
            player.start()
        view = dict(takeover.view)
        if request.query_params.get("seen") == str(view["turn"]):
            view.pop("picture", None)
        return json_of(view | {"seconds_left": max(view.pop("deadline", 0) - time.time(), 0)})

    async def answer(request: Request) -> Response:
        given = await body_of(request, _Answer)
        takeover.answer(given.turn, given.choice)
        return json_of({})

    return application_of([Route("/", page), Route("/state", state), Route("/answer", answer, methods=["POST"])])


def _picture(env: gymnasium.Env[Any, Any]) -> str | None:
    try:
        image, file = Image.fromarray(picture_of(env).squeeze()).convert("RGB"), io.BytesIO()
    except HandrailError:
        return None
    image.thumbnail(_PICTURE_SIZE)
    image.save(file, "jpeg", quality=85)
    return f"data:image/jpeg;base64,{base64.b64encode(file.getvalue()).decode()}"
