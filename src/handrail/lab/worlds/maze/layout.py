"""Where things are in the maze. Plain geometry, shared by the simulator, the solver and the figures."""

from typing import TYPE_CHECKING, Any, Literal, NamedTuple, Self

import numpy as np
from pydantic import Field, model_validator

from handrail.core.settings import Settings

if TYPE_CHECKING:
    from handrail.lab.worlds.maze.world import CliffMaze

ACTION_NAMES = ("up", "down", "left", "right")
DIRECTIONS = np.array([[0, 1], [0, -1], [-1, 0], [1, 0]])
MAX_STRIDES_ACROSS = 200

# Sums of strides such as 0.1 land a rounding error away from an edge, on different sides in
# float32 and float64. Widening every box by a hair makes the simulator and the solver agree.
_EDGE_TOLERANCE = 1e-4


class Box(NamedTuple):
    """A rectangle that includes its edges."""

    left: float
    bottom: float
    right: float
    top: float

    def contains(self, x: Any, y: Any) -> Any:
        across = (x >= self.left - _EDGE_TOLERANCE) & (x <= self.right + _EDGE_TOLERANCE)
        return across & (y >= self.bottom - _EDGE_TOLERANCE) & (y <= self.top + _EDGE_TOLERANCE)


class MazeLayout(Settings):
    """A square field with y pointing up. Boxes are [left, bottom, right, top]."""

    name: Literal["cliff-maze"] = "cliff-maze"
    size: float = Field(10.0, gt=0, description="Length of the field's side.")
    stride: float = Field(0.5, gt=0, description="Distance that one action moves the agent.")
    start: tuple[float, float] = (0.5, 9.5)
    goal: Box = Box(9.0, 0.0, 10.0, 1.0)
    cliffs: tuple[Box, ...] = (Box(4.5, 0.0, 5.5, 4.85), Box(4.5, 5.15, 5.5, 10.0))
    region: Box = Field(Box(4.5, 4.85, 5.5, 5.15), description="Region of interest: the gap.")
    goal_reward: float = 10.0
    cliff_reward: float = -1.0
    max_steps: int = Field(5000, ge=1, lt=2**31, description="Steps before an episode times out.")
    start_jitter: float = Field(0.0, ge=0, description="The start moves by up to this much on each axis.")
    motion_noise: float = Field(0.0, ge=0, description="Standard deviation added to each move, per axis.")

    @model_validator(mode="after")
    def _is_playable(self) -> Self:
        for box in (self.goal, self.region, *self.cliffs):
            if box.left > box.right or box.bottom > box.top:
                raise ValueError(f"{list(box)} is not a box in the order [left, bottom, right, top]")
        if not Box(0, 0, self.size, self.size).contains(*self.start):
            raise ValueError(f"start {list(self.start)} is outside the field, which ends at {self.size}")
        if self.ends_episode(*self.start):
            raise ValueError(f"start {list(self.start)} is on a cliff or in the goal")
        if self.size / self.stride > MAX_STRIDES_ACROSS:
            raise ValueError(f"the field may be at most {MAX_STRIDES_ACROSS} strides across")
        points = self.lattice()
        if not self.goal.contains(*points.T).any():
            raise ValueError(f"no stride from the start lands in the goal {list(self.goal)}")
        if not len(self.region_points()):
            raise ValueError(f"no stride from the start lands safely in the region {list(self.region)}")
        return self

    def on_cliff(self, x: Any, y: Any) -> Any:
        hits = (x < 0) & (y < 0)  # All False, in the shape and array type of the position.
        for cliff in self.cliffs:
            hits = hits | cliff.contains(x, y)
        return hits

    def ends_episode(self, x: Any, y: Any) -> Any:
        return self.on_cliff(x, y) | self.goal.contains(x, y)

    def scale(self, positions: Any) -> Any:
        """Positions as the agent observes them, in [-1, 1]."""
        return positions * (2 / self.size) - 1

    def strides_from(self, coordinates: Any) -> np.ndarray:
        """Every coordinate that whole strides reach from these, or from a border that stops the agent."""
        offsets = np.unique(np.round(np.append(coordinates, [0, self.size]) % self.stride, 9))
        reached = offsets[:, None] + self.stride * np.arange(int(self.size / self.stride) + 2)
        return np.unique(np.round(reached[reached <= self.size + 1e-9], 9))

    def lattice(self) -> np.ndarray:
        """The positions that noiseless moves from the start can land on, [points, 2]."""
        return grid_points(self.strides_from(self.start[0]), self.strides_from(self.start[1]))

    def landings(self, points: np.ndarray) -> np.ndarray:
        """Where each noiseless action leads from each point, [points, actions, 2]."""
        return np.clip(points[:, None] + self.stride * DIRECTIONS, 0, self.size)

    def region_points(self) -> np.ndarray:
        points = self.lattice()
        return points[self.region.contains(*points.T) & ~self.ends_episode(*points.T)]

    def edge_points(self) -> np.ndarray:
        """Safe lattice points outside the region, from which one action falls off a cliff."""
        points = self.lattice()
        landings = self.landings(points)
        can_fall = self.on_cliff(landings[..., 0], landings[..., 1]).any(axis=1)
        return points[can_fall & ~self.ends_episode(*points.T) & ~self.region.contains(*points.T)]

    def build(self) -> "CliffMaze":
        from handrail.lab.worlds.maze.world import CliffMaze

        return CliffMaze(self)


def grid_points(xs: np.ndarray, ys: np.ndarray) -> np.ndarray:
    return np.stack(np.meshgrid(xs, ys, indexing="ij"), axis=-1).reshape(-1, 2)
