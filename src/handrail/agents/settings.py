"""The learners' settings. They load without JAX."""

from typing import Annotated, Literal

from pydantic import Field

from handrail.settings import Settings

LayerWidth = Annotated[int, Field(ge=1, le=8192)]


class DQNSettings(Settings):
    """Deep Q-learning (Mnih et al., 2015): a ReLU network, Huber loss, Adam, one update a step."""

    name: Literal["dqn"] = "dqn"
    hidden: tuple[LayerWidth, ...] = Field((64, 64), max_length=16, description="Widths of hidden layers.")
    learning_rate: float = Field(1e-3, ge=0)
    discount: float = Field(0.95, ge=0, lt=1)
    batch_size: int = Field(64, ge=1, le=8192)
    replay_size: int = Field(50_000, ge=1, le=10_000_000, description="Transitions kept for replay.")
    learning_starts: int = Field(64, ge=0, lt=2**31, description="Steps before the first update.")
    target_every: int = Field(500, ge=1, lt=2**31, description="Steps between copies to the target network.")
    max_grad_norm: float | None = Field(None, gt=0, description="Clip the gradient to this length.")
    double: bool = Field(False, description="Double DQN (van Hasselt et al., 2016).")
