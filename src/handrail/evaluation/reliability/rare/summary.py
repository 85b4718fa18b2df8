"""A search for rare failures, in words."""

from collections.abc import Iterator

from handrail.core.text import counted
from handrail.evaluation.reliability.rare.estimate import RareEstimate
from handrail.metrics.bounds import exact_rate


def headline(rare: RareEstimate) -> str:
    if rare.distrust or not rare.rate:
        found = (
            f" It can fail: the search found {counted(rare.found, 'failure')}."
            if rare.found > rare.plain_failures
            else ""
        )
        return f"{rare.distrust}, so the bound is from plain episodes.{found}"
    value, low, high = map(one_in, rare.rate)
    interval = f"{100 * rare.confidence:g}% interval: {low} to {high}"
    return f"It fails in about {value} episodes ({interval}), or more often if it can fail in other ways."


def facts(rare: RareEstimate) -> Iterator[str]:
    if rare.first_failure_steps is not None and rare.seeds:
        yield (
            f"By {rare.method}, {counted(rare.found, 'seed')} led to a failure in {rare.steps:,} steps, the first "
            f"after {rare.first_failure_steps:,}."
        )
    if (saving := rare.saving) and saving >= 2:
        yield f"Plain sampling would take about {_rounded(saving)} times the steps to be as precise."
    yield from rare.limits
    if rare.distrust and rare.seeds and rare.found:
        yield "More --steps may give an estimate."


def not_checked(rare: RareEstimate) -> Iterator[str]:
    if not rare.distrust and rare.plain:
        high = exact_rate(rare.plain_failures, rare.plain, rare.confidence).high
        yield (
            "The estimate leaves out any kind of failure that the search never met. What holds for every kind is that "
            f"{rare.plain_failures:,} of {counted(rare.plain, 'plain episode')} failed, so at most {one_in(high)} does."
        )


def one_in(rate: float) -> str:
    return f"1 in {_rounded(1 / rate)}"


def _rounded(number: float) -> str:
    return f"{float(f'{number:.2g}'):,.12g}"
