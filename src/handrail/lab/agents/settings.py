"""The learners' settings. They load without JAX."""

from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from handrail.core.settings import Settings

LayerWidth = Annotated[int, Field(ge=1, le=8192)]


class OffPolicySettings(Settings):
    """What DQN and SAC share: ReLU networks, Huber loss, Adam, one update a step."""

    name: str
    hidden: tuple[LayerWidth, ...] = Field((64, 64), max_length=16, description="Widths of hidden layers.")
    learning_rate: float = Field(1e-3, ge=0)
    discount: float = Field(0.95, ge=0, lt=1)
    batch_size: int = Field(64, ge=1, le=8192)
    replay_size: int = Field(50_000, ge=1, le=10_000_000, description="Transitions kept for replay.")
    learning_starts: int = Field(64, ge=0, lt=2**31, description="Steps before the first update.")
    target_every: int = Field(500, ge=1, lt=2**31, description="Steps between copies to the target network.")
    max_grad_norm: float | None = Field(None, gt=0, description="Clip the gradient to this length.")
    rehearsal: float = Field(0, ge=0, lt=1, description="Share of each batch drawn from a store of rare transitions.")
    rehearsal_size: int = Field(1024, ge=1, le=100_000, description="Transitions in that store.")
    aim: Literal["anywhere", "untried", "harmless"] = Field(
        "anywhere",
        description="Where to explore: also untried actions in critical states; or, as Karino et al., seldom in those.",
    )
    aim_chance: float = Field(0.1, gt=0, le=1, description="Of taking an untried action, where there is one.")


class DQNSettings(OffPolicySettings):
    """Deep Q-learning (Mnih et al., 2015)."""

    name: Literal["dqn"] = "dqn"
    double: bool = Field(False, description="Double DQN (van Hasselt et al., 2016).")
    heads: int = Field(1, ge=1, le=64, description="An ensemble of last layers, whose mean chooses the action.")


class SACSettings(OffPolicySettings):
    """Discrete soft actor-critic (Christodoulou, 2019). It explores by sampling from its actor."""

    name: Literal["sac"] = "sac"
    temperature: float = Field(0.02, gt=0, description="The reward for each nat of entropy.")
    target_entropy: float | None = Field(
        None, gt=0, lt=1, description="Tune the temperature until entropy is this share of its maximum."
    )


class CuriositySettings(Settings):
    """The Intrinsic Curiosity Module (Pathak et al., 2017), as ML-Agents has it."""

    strength: float = Field(0.0, ge=0, description="Scales the curiosity reward. 0 leaves the module out.")
    combine: Literal["separate", "summed"] = Field(
        "separate",
        description="Its own value head, as in Release 22; or added to the reward, as in the paper's release.",
    )
    discount: float = Field(0.99, ge=0, lt=1, description="Separate only.")
    encoder: tuple[LayerWidth, ...] = Field((128, 128), min_length=1, max_length=16)
    hidden: LayerWidth = Field(256, description="Width of the forward and inverse models.")
    learning_rate: float = Field(3e-4, ge=0, description="Separate only; summed, it shares PPO's.")


class PPOSettings(Settings):
    """Proximal policy optimisation (Schulman et al., 2017), with ML-Agents' networks, losses and schedules."""

    name: Literal["ppo"] = "ppo"
    hidden: tuple[LayerWidth, ...] = Field((128, 128), min_length=1, max_length=16)
    learning_rate: float = Field(3e-4, ge=0)
    discount: float = Field(0.99, ge=0, lt=1)
    gae_lambda: float = Field(0.95, ge=0, le=1)
    clip: float = Field(0.2, gt=0, description="ML-Agents' epsilon.")
    entropy_weight: float = Field(0.01, ge=0, description="ML-Agents' beta.")
    schedule: Literal["linear", "constant"] = Field("linear", description="For the rate, clip and entropy weight.")
    epochs: int = Field(3, ge=1, le=100)
    batch_size: int = Field(128, ge=1)
    buffer_size: int = Field(2048, ge=1, le=2**19, description="Steps gathered for each update.")
    time_horizon: int = Field(64, ge=1, description="Steps that each parallel world adds to the buffer.")
    memory: int = Field(0, ge=0, le=4096, multiple_of=2, description="An LSTM's hidden and cell values together.")
    sequence_length: int = Field(64, ge=1, description="With memory, the steps that a gradient reaches back over.")
    summary_every: int = Field(30_000, ge=1, description="Steps between rows of statistics, to the nearest update.")
    cost_critic: bool = Field(False, description="Under a collision budget, value collisions apart from the reward.")
    curiosity: CuriositySettings = CuriositySettings()

    @model_validator(mode="after")
    def _divides_evenly(self) -> Self:
        pairs = [("buffer_size", "time_horizon"), ("buffer_size", "batch_size")]
        if self.memory:
            pairs += [("time_horizon", "sequence_length"), ("batch_size", "sequence_length")]
        for whole, part in pairs:
            if getattr(self, whole) % getattr(self, part):
                raise ValueError(
                    f"{whole} ({getattr(self, whole)}) must be a multiple of {part} ({getattr(self, part)})"
                )
        return self

    @property
    def parallel_worlds(self) -> int:
        return self.buffer_size // self.time_horizon


AgentSettings = Annotated[DQNSettings | SACSettings | PPOSettings, Field(discriminator="name")]
AGENTS: dict[str, type[Settings]] = {"dqn": DQNSettings, "sac": SACSettings, "ppo": PPOSettings}
