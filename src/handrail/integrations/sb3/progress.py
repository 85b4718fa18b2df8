"""What carries over from one `learn` to the next, whichever callback object each is given."""

from collections import defaultdict
from dataclasses import dataclass, field

from handrail.integrations.episodes import Episode
from handrail.integrations.probe_keeper import ProbeKeeper
from handrail.integrations.sb3.shaped_steps import ShapedSteps


@dataclass
class Progress:
    keeper: ProbeKeeper
    step: int
    """The record's. A second `learn`, or a rollback, sets it apart from the model's."""
    checkpointed: int = 0
    running: dict[int, Episode] = field(default_factory=dict)
    learner_returns: dict[int, float] = field(default_factory=lambda: defaultdict(float))
    shaped: ShapedSteps | None = None
