"""Tables of the search for rare failures, and of repairs. Each function is named as its table is."""

import numpy as np
from stored import Table, load

from handrail.evaluation.reliability.rare.summary import one_in
from handrail.metrics import intervals

RARE = {"maze": "Cliff maze", "highway": "Highway", "pendulum": "Pendulum"}
REPAIRED = {"highway": "Highway", "lunar_lander": "LunarLander", "hopper": "Hopper", "push_block": "PushBlock"}
WAYS = {
    "before": "Before",
    "plain": "Plain training",
    "repair": "Repair",
    "random": "Random restarts",
    "critical": "Critical restarts",
    "penalty": "Penalty alone",
}


def _searches(task: str) -> tuple[float, list[dict]]:
    return load("rare")["true_rates"][task], [each for each in load("rare")["trials"] if each["task"] == task]


def rare_estimates() -> Table:
    rows = []
    for task, title in RARE.items():
        truth, trials = _searches(task)
        trusted = [each for each in trials if not each["distrust"]]
        errors = np.array([each["value"] / truth - 1 for each in trusted])
        # Plain sampling's squared relative error is 1 / its expected failures.
        plain_errors = np.array([each["episode_steps"] / each["steps"] / truth for each in trusted])
        rows.append(
            [
                title,
                one_in(truth),
                f"{np.mean([each['steps'] for each in trials]):,.0f}",
                f"{len(trusted)} of {len(trials)}",
                f"{(np.abs(errors) <= 0.3).sum()} of {len(trusted)}",
                f"{sum(each['low'] <= truth <= each['high'] for each in trusted)} of {len(trusted)}",
                f"{sum(each['low'] <= truth <= each['high'] for each in trials)} of {len(trials)}",
                f"{plain_errors.mean() / (errors**2).mean():.0f}" if trusted else "",
            ]
        )
    header = ["Task", "True rate", "Steps", "Gave an estimate", "Within 30%", "Its interval covered"]
    return Table([*header, "Any interval covered", "Times fewer steps"], rows, ["rare"])


def rare_first_failures() -> Table:
    def row(task: str, method: str, steps: list[int | None]) -> list[str]:
        median = np.median([np.inf if each is None else each for each in steps])
        found = f"{sum(each is not None for each in steps)} of {len(steps)}"
        return [RARE[task], method, f"{median:,.0f}" if np.isfinite(median) else "over the budget", found]

    rows = []
    for task, title in RARE.items():
        truth, trials = _searches(task)
        rows.append(row(task, "`--rare`", [each["first_failure_steps"] for each in trials]))
        length = np.mean([each["episode_steps"] for each in trials])
        rows.append([title, "Random search, from the true rate", f"{np.log(2) / truth * length:,.0f}", ""])
    peer = load("rare")["verifai"]
    rows += [
        row("pendulum", f"verifai {peer['version']}, {name}", each)
        for name, each in peer["first_failure_steps"].items()
    ]
    return Table(["Task", "Method", "Median steps", "Found one"], rows, ["rare"])


def _repairs(task: str, way: str, is_real: bool = False) -> tuple[np.ndarray, np.ndarray]:
    """Each seed's failure rate, and its reward."""
    trials = [each for each in load("repair")["trials"] if (each["task"], each["way"]) == (task, way)]
    tests = [each["real"] if is_real else each for each in trials]
    return np.array([[each["failures"] / each["episodes"], each["reward"]] for each in tests]).T


def repair_against_plain_training() -> Table:
    rows = []
    for task, title, is_real in [*((*each, False) for each in REPAIRED.items()), ("highway", "In highway-env", True)]:
        (before, _), (plain, plain_reward), (repaired, reward) = (
            _repairs(task, way, is_real) for way in list(WAYS)[:3]
        )
        gain, low, high = (100 * each for each in intervals.mean(plain - repaired))
        rates = [f"{each.mean():.1%}" for each in (before, plain, repaired)]
        shares = [f"{repaired.mean() / plain.mean():.0%}", f"{reward.mean() / plain_reward.mean():.0%}"]
        rows.append([title, *rates, f"{gain:.1f} [{low:.1f}, {high:.1f}]", *shares])
    header = ["Task", "Before", "Plain training", "Repair", "Points gained", "Of plain's failures", "Of its reward"]
    return Table(header, rows, ["repair"])


def repair_rivals() -> Table:
    def cell(rates: np.ndarray, rewards: np.ndarray) -> str:
        return f"{rates.mean():.1%}, {rewards.mean():.3g}"

    ways = list(WAYS)[1:]
    rows = [[title, *(cell(*_repairs(task, way)) for way in ways)] for task, title in REPAIRED.items()]
    return Table(["Task", *map(WAYS.get, ways)], rows, ["repair"])
