"""RLlib's workers report each episode with their metrics, and the driver records them after each iteration."""

from functools import partial
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np

from handrail.core.errors import HandrailError
from handrail.core.settings import flattened
from handrail.core.signals import Count, Signal, SignalSource
from handrail.integrations.recorder import Recorder

_KEY = "handrail_episodes"
_SETTINGS = (
    *("lr", "gamma", "lambda_", "entropy_coeff", "clip_param", "num_epochs", "minibatch_size", "tau"),
    *("train_batch_size_per_learner", "num_env_runners", "num_envs_per_env_runner", "env", "env_config"),
)
_COLUMNS = "reward", "length", "terminated", "goals", "collisions"
# A config is copied, and sent to the workers, so its callbacks hold only the name of their recorder.
_RECORDERS: dict[Path, Recorder] = {}


def attach(config: Any, out: Any, options: dict[str, Any]) -> Recorder:
    if not hasattr(config, "callbacks_on_train_result"):
        raise HandrailError(f"record takes RLlib's config, before it is built, and not its {type(config).__name__}")
    if not config.enable_env_runner_and_connector_v2 or config.is_multi_agent:
        raise HandrailError("record takes one agent on RLlib's new API stack. Audit the result.json of any other")
    settings = flattened({name: getattr(config, name, None) for name in _SETTINGS})
    settings["algorithm"] = type(config).__name__.removesuffix("Config")
    settings |= {"learning_rate": settings.pop("lr")} if isinstance(settings.get("lr"), float) else {}
    settings |= flattened(options.pop("hyperparameters", {}))
    recorder = Recorder(out, hyperparameters=settings, **{"seed": config.seed} | options)
    _RECORDERS[name := recorder._recording.out] = recorder
    ours = {
        "on_algorithm_init": partial(_begin, name),
        "on_episode_end": partial(_report, options.get("success"), options.get("failure")),
        "on_train_result": partial(_record, name),
    }
    for event, function in ours.items():
        theirs = getattr(config, f"callbacks_{event}") or []
        config.callbacks(**{event: [*(theirs if isinstance(theirs, list | tuple) else [theirs]), function]})
    return recorder


def _report(success: SignalSource, failure: SignalSource, *, episode: Any, metrics_logger: Any, **others: Any) -> None:
    """In a worker. An episode that spans two samples comes in chunks."""
    chunks = [*(others.get("prev_episode_chunks") or ()), episode]
    signals, counts = (Signal("goal", success), Signal("collision", failure)), (Count(), Count())
    try:
        for chunk in chunks:
            steps = zip(chunk.get_observations()[1:], chunk.get_rewards(), chunk.get_infos()[1:], strict=False)
            for at, (observation, reward, info) in enumerate(steps, 1):
                is_last = chunk is episode and at == len(chunk)
                ends = is_last and episode.is_terminated, is_last and episode.is_truncated
                for signal, count in zip(signals, counts, strict=True):
                    signal.count(count, observation, reward, ends, info or {})
        totals = [count.total if signal.seen else np.nan for signal, count in zip(signals, counts, strict=True)]
    except Exception:  # Recording must not cost a worker. The signals are then unknown, and the driver says so.
        totals = [np.nan, np.nan]
    row = sum(chunk.get_return() for chunk in chunks), episode.t, episode.is_terminated, *totals
    for name, value in zip(_COLUMNS, row, strict=True):
        metrics_logger.log_value((_KEY, name), float(value), reduce="item_series")


def _begin(name: Path, *, algorithm: Any, **_: Any) -> None:
    if recorder := _RECORDERS.get(name):
        recorder._recording.guard(_take_hold, recorder, algorithm)


def _take_hold(recorder: Recorder, algorithm: Any) -> None:
    recorder.model = algorithm.learner_group.get_weights()
    recorder._learner.begin(recorder._learner.step)
    recorder._learner.on_change = partial(_pass_on, recorder, algorithm)


def _pass_on(recorder: Recorder, algorithm: Any, what: str) -> None:
    learners, rate = algorithm.learner_group, recorder.hyperparameters.get("learning_rate")

    def change(learner: Any) -> None:
        for _, optimizer in chain.from_iterable(map(learner.get_optimizers_for_module, learner.module.keys())):
            if what == "step":
                optimizer.state.clear()
            elif what == "learning-rate":
                learner._optimizer_lr_schedules.pop(
                    optimizer, None
                )  # Even a fixed rate is set again after each update.
                learner._set_optimizer_lr(optimizer, rate)

    learners.foreach_learner(change)
    if what == "step":
        learners.set_weights(recorder.model)
        algorithm.env_runner_group.sync_weights(from_worker_or_learner_group=learners, inference_only=True)


def _record(name: Path, *, algorithm: Any, result: dict[str, Any], **_: Any) -> None:
    episodes = result.get("env_runners", {}).pop(_KEY, {})
    if recorder := _RECORDERS.get(name):
        recorder._recording.guard(_add, recorder, algorithm, result, episodes)
        if not recorder.attend():
            recorder._close(None)
            raise KeyboardInterrupt("Handrail stopped this run")  # A loop of `train` calls has no other way out.


def _add(recorder: Recorder, algorithm: Any, result: dict[str, Any], episodes: dict[str, Any]) -> None:
    first = recorder._flush()
    recorder._copies.step = last = first + int(result["env_runners"]["num_env_steps_sampled"])
    columns = {name: np.array(episodes.get(name, ()), float) for name in _COLUMNS}
    count, terminated = len(columns["reward"]), columns.pop("terminated") > 0
    for signal in ("goal", "collision"):
        if np.isnan(columns[f"{signal}s"]).all():
            del columns[f"{signal}s"]
        else:
            columns[f"{signal}s"] = np.nan_to_num(columns[f"{signal}s"])
            recorder._recording.seen_signals.add(signal)
    steps, endings = np.linspace(first, last, count + 1)[1:].round(), np.where(terminated, "terminated", "timeout")
    recorder._recording.add_episodes({"step": steps, **columns, "ending": endings, "phase": np.full(count, "training")})
    logged = flattened({"learners": result.get("learners", {})})
    evaluated = result.get("evaluation", {}).get("env_runners", {}).get("episode_return_mean")
    recorder.log({tag.replace(".", "/"): value for tag, value in logged.items()} | {"eval_reward": evaluated})
    recorder.model = algorithm.learner_group.get_weights()
