"""The training loop: advance a chunk, let the supervisor look, and now and then save."""

from collections.abc import Callable, Sequence
from contextlib import ExitStack, closing
from pathlib import Path
from typing import Any

from handrail.errors import require_extra
from handrail.interventions.world import intervened
from handrail.runs import Header, Probes, RunWriter, Task
from handrail.runs.header import package_versions
from handrail.runs.journal import Answer
from handrail.supervision.alerts import Alerts
from handrail.supervision.pace import Pace
from handrail.supervision.supervisor import Supervisor
from handrail.training.config import TrainConfig
from handrail.training.learner import OurLearner
from handrail.worlds.lockstep import COMPANY
from handrail.worlds.world import World

_SNAPSHOT_SECONDS = 3.0
_PACKAGES = {"handrail": ("jax", "optax", "numpy"), "sb3": ("stable-baselines3", "torch", "highway-env")}


class Recess(BaseException):
    """For `on_progress` to raise. It leaves the run interrupted, with every step so far saved."""


def train(
    config: TrainConfig,
    out: Path,
    resume: bool = False,
    on_progress: Callable[[float], Any] = lambda _: None,
    alerts: Alerts | None = None,
    script: Sequence[Answer] = (),
) -> None:
    """Train one agent into the record at `out`. With `resume`, continue it as if it had never stopped."""
    world = intervened(config.world.build(), config.intervention)
    marked = world.landmarks(config.agent.discount)
    landmarks = Probes(marked.observations, marked.labels, "world", marked.exact_q) if marked else None
    if config.stack == "sb3":
        require_extra("sb3", "torch", "stable_baselines3", "sb3_contrib", purpose="the sb3 stack")
        from handrail.training.sb3_loop import train_on_sb3

        train_on_sb3(config, out, _header(config, world), landmarks, resume, on_progress, alerts)
        return

    with ExitStack() as twins:
        with (
            RunWriter(out, _header(config, world), resume) as record,
            closing(OurLearner(config, record, landmarks)) as learner,
        ):
            twins.callback(learner.twins.stop)
            supervisor = Supervisor(out, learner, config.rules, alerts, script)
            if not _train_on(learner, supervisor, on_progress):
                record.ending = "interrupted"
                return
        if company := COMPANY.get():
            company.leave()
        learner.twins.wait()


def _train_on(learner: OurLearner, supervisor: Supervisor, on_progress: Callable[[float], Any]) -> bool:
    """Returns whether the run reached its end, rather than being stopped."""
    snapshots = Pace(_SNAPSHOT_SECONDS, share=0.05)
    while learner.progress < 1 and supervisor.attend():
        if snapshots.is_due():
            learner.save()
            snapshots.done()
        try:
            on_progress(learner.progress)
        except Recess:
            learner.save()
            raise
        learner.advance()
    if learner.progress < 1 and learner.step:
        learner.checkpoint()
    learner.save()
    supervisor.close()
    learner.save()  # With its last findings.
    on_progress(min(learner.progress, 1))
    return learner.progress >= 1


def _header(config: TrainConfig, world: World) -> Header:
    discount, road = config.agent.discount, getattr(config.world, "road", None)
    return Header(
        source="handrail",
        config=config.model_dump(mode="json"),
        seed=config.seed,
        task=Task(discount=discount, action_names=world.action_names, road=road).allowing(*world.value_range(discount)),
        versions=package_versions(*_PACKAGES[config.stack]),
    )
