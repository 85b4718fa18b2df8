"""Film the first run of a play session."""

from collections import deque
from typing import Any

import numpy as np

from handrail.errors import HandrailError, first_line
from handrail.rollouts.overlay import Overlay
from handrail.rollouts.play import Moment
from handrail.rollouts.stages import Stage
from handrail.rollouts.video import FRAME_RATE, Video

_MOST_FRAMES_A_STEP = 10  # So the highway, at a decision a second, plays at twice its speed.
_TRAIL_FRAMES, _TRAIL = 120, (36, 99, 235)
_HELD_FRAMES = 3


class Camera:
    """Films the user's environment through its own `render`."""

    def __init__(self, stage: Stage, video: Video, output: str) -> None:
        self._envs: Any = stage.envs
        self._video, self._overlay = video, Overlay(output, stage.step_seconds)
        self._frames_a_step = min((stage.step_seconds or 1 / FRAME_RATE) * FRAME_RATE, _MOST_FRAMES_A_STEP)
        self._owed = 1.0

    def __call__(self, moment: Moment) -> None:
        if self._video.is_full:
            return
        self._owed += 0 if moment.is_restart else self._frames_a_step
        frames = int(self._owed + 1e-6)
        self._owed -= frames
        self._shoot(moment, frames)

    def _shoot(self, moment: Moment, frames: int) -> None:
        self._overlay.see(moment)
        if not frames:
            return
        try:
            picture = self._envs.envs[0].render()
        except Exception as error:  # The user's code may raise anything.
            raise HandrailError(f"the environment cannot be drawn: {first_line(error)}") from None
        if np.ndim(picture) != 3:
            raise HandrailError('the environment drew no picture: --video needs render_mode="rgb_array"')
        for _ in range(frames):
            self._video.add(self._overlay.frame(np.asarray(picture, np.uint8)))


class WorldCamera(Camera):
    """Films one of our worlds, with a trail, and with frames between the decisions so that it moves smoothly."""

    def __init__(self, stage: Stage, video: Video, output: str) -> None:
        super().__init__(stage, video, output)
        self._trail: deque[np.ndarray] = deque(maxlen=_TRAIL_FRAMES)
        self._state: Any = None

    def _shoot(self, moment: Moment, frames: int) -> None:
        world, state = self._envs.world, self._envs.state_of(0)
        if moment.is_restart:
            for _ in range(0 if self._state is None else _HELD_FRAMES):  # To see how the episode ended.
                self._draw(self._state)
            self._trail.clear()
        for frame in range(1, frames):
            self._draw(world.between(self._state, state, frame / frames))
        self._overlay.see(moment)
        self._state = state
        self._draw(state)

    def _draw(self, state: Any) -> None:
        world, overlay = self._envs.world, self._overlay
        canvas = world.draw(state)
        self._trail.append(np.asarray(world.position(state)))
        points = np.array(self._trail)
        for age in range(len(points) - 1):
            canvas.line(points[::-1][age : age + 2], (*_TRAIL, round(170 * (1 - age / _TRAIL_FRAMES))), 2.5)
        if overlay.flash > 0:
            canvas.spot(points[-1], 44 - 28 * overlay.flash, (*overlay.flash_colour, round(150 * overlay.flash)))
        self._video.add(overlay.frame(canvas.picture()))
