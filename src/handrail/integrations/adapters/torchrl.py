"""A TorchRL collector's batches are recorded as it yields them. Its own hook would run inside each worker."""

from collections.abc import Iterator
from typing import Any

from handrail.core.errors import HandrailError
from handrail.integrations.recorder import Recorder

_NOT_OBSERVED = {"reward", "done", "terminated", "truncated", "step_count", "episode_reward", "is_init"}


def attach(collector: Any, out: Any, options: dict[str, Any]) -> Recorder:
    if not hasattr(collector, "iterator"):
        raise HandrailError(f"record takes TorchRL's collector, not its {type(collector).__name__}")
    is_stacked = getattr(collector, "cat_results", None) in (None, "stack") and not getattr(
        collector, "split_trajs", False
    )
    if "Async" in type(collector).__name__ or not is_stacked or getattr(collector, "replay_buffer", None) is not None:
        raise HandrailError(
            "record takes a synchronous collector that yields stacked, unsplit batches. For any other, wrap its "
            "environment in handrail.RecordRun"
        )
    policy, frames = getattr(collector, "policy", None), collector.total_frames
    usual: dict[str, Any] = {
        "model": policy if hasattr(policy, "named_parameters") else None,
        "total_steps": int(frames) if 0 < frames < float("inf") else None,
    }
    recorder, batches = Recorder(out, **usual | options), collector.iterator

    def recorded() -> Iterator[Any]:
        try:
            for batch in batches():
                recorder._recording.guard(_add, recorder, batch)
                if getattr(collector, "reset_at_each_iter", False):
                    recorder.reset()
                if not recorder.attend():
                    break
                if recorder.has_rolled_back:
                    collector.update_policy_weights_()
                else:
                    yield batch
        except GeneratorExit:  # The loop left early, as when the task is solved, or by an error.
            recorder._recording.guard(recorder._flush)
            raise
        except BaseException as error:
            recorder._close(error)
            raise
        recorder._close(None)

    collector.iterator = recorded
    return recorder


def _add(recorder: Recorder, batch: Any) -> None:
    steps = batch.reshape(-1, batch.shape[-1]).transpose(0, 1)  # Time is its last dimension.
    after = steps["next"]
    infos = {key: value for key, value in after.items() if hasattr(value, "detach")}
    signals = {
        key
        for signal in (recorder._recording.tracker.goal, recorder._recording.tracker.collision)
        for key in signal.keys
    }
    observations = {key: value for key, value in infos.items() if key not in _NOT_OBSERVED | signals}
    rewards, is_over = after["reward"].squeeze(-1), after["done"].squeeze(-1)
    terminated = after.get("terminated", after["done"]).squeeze(-1)
    if len(observations) == 1:
        (observations,) = observations.values()
    recorder.rollout(steps.get("action", None), observations, rewards, terminated, is_over & ~terminated, infos)
