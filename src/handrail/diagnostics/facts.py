"""What a run looked like at its end, in sentences that say what kind of log they rest on."""

import shlex

import numpy as np
import polars as pl

from handrail.core.text import counted, listed, short_number
from handrail.io.runs import Run
from handrail.metrics import proportion
from handrail.metrics.behaviour import gc_ratio

_RECENT_SHARE = 0.05
_LISTED_TAGS, _LIKELY_TAGS = 3, 5


def recent(run: Run, signal: str) -> tuple[int, pl.Series]:
    """About the last twentieth of the run, as a round number of steps; and the signal's values in it."""
    curve = run.curve(signal)
    last_step = run.last_step if len(run.episodes) and run.is_episodic(signal) else max(curve["step"][-1:], default=0)
    span = max(1, int(float(f"{last_step * _RECENT_SHARE:.2g}")))
    return span, curve.filter(pl.col("step") > last_step - span)["value"]


def recent_means(run: Run) -> dict[str, float]:
    """Those of reward, goals, collisions and the GC ratio for which there is evidence."""
    values = {signal: recent(run, signal)[1].to_numpy() for signal in ("reward", "goals", "collisions")}
    means = {signal: float(each.mean()) for signal, each in values.items() if len(each) and not run.is_total(signal)}
    counts = [means[signal] * len(values["goals"]) for signal in ("goals", "collisions") if signal in means]
    if has_gc_ratio(run) and len(counts) == 2 and any(counts):
        means["gc_ratio"] = float(gc_ratio(counts[0], counts[1]))
    return means


def has_gc_ratio(run: Run) -> bool:
    """Goals and collisions are both known, and counted alike."""
    if run.is_episodic("goals") or run.is_episodic("collisions"):
        return run.is_episodic("goals") and run.is_episodic("collisions")
    return all(signal in run.logged and not run.logged[signal].is_total for signal in ("goals", "collisions"))


def describe(run: Run) -> list[str]:
    facts = [_of_episodes(run)] if len(run.episodes) else []
    facts += [_of_windows(run, signal) for signal in ("reward", "goals", "collisions") if _is_windowed(run, signal)]
    if (ratio := recent_means(run).get("gc_ratio")) is not None:
        facts.append(f"Over those steps the GC ratio was {ratio:.2f}.")
    if len(run.evaluations):
        facts.append(_of_evaluations(run.evaluations))
    if run.has_logs and not len(run.curve("collisions")):
        facts.append("Collisions were not logged, so their number is unknown.")
    if len(run.scalars) and not len(run.curve("reward")) and not run.status:
        facts[:0] = _of_other_tags(run.scalars)
    return facts


def _is_windowed(run: Run, signal: str) -> bool:
    return not run.is_episodic(signal) and bool(len(run.curve(signal)))


def _of_episodes(run: Run) -> str:
    span, rewards = recent(run, "reward")
    mean = short_number(rewards.to_numpy().mean() if len(rewards) else np.nan)
    parts = [f"In the last {counted(span, 'step')}, mean reward was {mean} over {counted(len(rewards), 'episode')}"]
    for signal, verb in (("goals", "reached a goal"), ("collisions", "had a collision")):
        if run.is_episodic(signal) and len(counts := recent(run, signal)[1]):
            rate = proportion(int((counts > 0).sum()), len(counts))
            parts.append(f"{rate.estimate:.0%} of them {verb} (95% interval {rate.low:.0%} to {rate.high:.0%})")
    return f"{'; '.join(parts)}. These are training episodes, exploration included."


def _of_windows(run: Run, signal: str) -> str:
    logged, values, (span, last) = run.logged[signal], run.curve(signal)["value"], recent(run, signal)
    name = f"{signal.capitalize()} ({logged.tag})"
    if logged.is_total:
        return f"{name}: {values.sum():,.0f} in all, {last.sum():,.0f} of them in the last {span:,} steps."
    kind = "a sample of the log" if "export" in run.source else "the log's own averages, not single episodes"
    return (
        f"{name} began at {short_number(values[0])}, averaged {short_number(last.to_numpy().mean())} in the last "
        f"{span:,} steps, and peaked at {short_number(values.to_numpy().max())}. "
        f"These {len(values):,} values are {kind}."
    )


def _of_evaluations(evaluations: pl.DataFrame) -> str:
    means = evaluations.group_by("step", maintain_order=True).agg(pl.col("reward").mean())
    (last_step, last), (best_step, best) = means.row(-1), means.reverse().row(means.reverse()["reward"].arg_max() or 0)
    earlier = f"; the best was {short_number(best)}, at step {best_step:,}" if best_step != last_step else ", its best"
    return f"The last evaluation, at step {last_step:,}, scored {short_number(last)}{earlier}."


def likely_rewards(scalars: pl.DataFrame) -> str | None:
    tags = scalars["tag"].unique(maintain_order=True)
    likely = tags.filter(
        tags.str.contains("(?i)rew|ret(urn)?(\\b|_|s)|score") & ~tags.str.contains("(?i)loss|std|min|max")
    )
    if likely.is_empty():
        return None
    flag = shlex.quote(f"reward={likely[0]}")
    return f"It may be {listed(likely[:_LIKELY_TAGS], 'or')}: name it, as in --column {flag}"


def _of_other_tags(scalars: pl.DataFrame) -> list[str]:
    value = pl.col("value")
    advice = likely_rewards(scalars) or "If a tag holds it, name that with --column reward=TAG"
    ends = scalars.group_by("tag", maintain_order=True).agg(first=value.first(), last=value.last(), count=pl.len())
    return [
        f"No reward was recognised. {advice}.",
        *(
            f"{tag} went from {short_number(first)} to {short_number(last)}, over {count:,} values."
            for tag, first, last, count in ends.head(_LISTED_TAGS).iter_rows()
        ),
    ]
