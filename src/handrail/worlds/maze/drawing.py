"""The maze as a picture."""

import numpy as np

from handrail.worlds.maze.layout import MazeLayout

_PIXELS = 400
_FIELD, _CLIFF, _GOAL, _AGENT = (246, 244, 238), (60, 64, 72), (46, 160, 110), (36, 99, 235)


def draw_maze(layout: MazeLayout, position: np.ndarray) -> np.ndarray:
    centres = (np.arange(_PIXELS) + 0.5) * layout.size / _PIXELS
    x, y = centres[None, :], centres[::-1, None]
    picture = np.full((_PIXELS, _PIXELS, 3), _FIELD, np.uint8)
    picture[layout.goal.contains(x, y)] = _GOAL
    picture[layout.on_cliff(x, y)] = _CLIFF
    picture[np.hypot(x - position[0], y - position[1]) < layout.size / 70] = _AGENT
    return picture
