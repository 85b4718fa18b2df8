"""Tables of error rates, fidelity and speed. Each function is named as its table is."""

from pathlib import Path

import numpy as np
from stored import Table, load

from handrail.core.text import short_number
from handrail.metrics import Interval, proportion


def _count(share: dict) -> str:
    return f"{share['count']} of {share['of']}" if share["of"] else ""


def _percent(share: dict) -> str:
    estimate, low, high = (100 * each for each in proportion(share["count"], share["of"]))
    return f"{_count(share)}: {estimate:.1f}% [{low:.1f}, {high:.1f}]" if share["of"] else ""


def real_faults() -> Table:
    names = {"Report": "detectors", "Calibration": "detectors-calibration"}
    faults = load("detectors")["faults"]
    groups = {"**All**": faults["all"], **faults["by_source"], **faults["by_algorithm"]}
    groups["The calibration tasks"] = load(names["Calibration"])["faults"]["all"]
    rows = [[name, _percent(each["flagged"]), _percent(each["cause_first"])] for name, each in groups.items()]
    return Table(["Harmful faults", "Flagged", "The right cause first"], rows, list(names.values()))


def faults_by_strength() -> Table:
    rows = [
        [
            name.capitalize() if name[0].islower() else name,
            "" if strength == "None" else strength,
            f"{each['flagged']['of']} of {each['runs']}",
            *(each[key]["count"] if each[key]["of"] else "" for key in ("flagged", "cause_first")),
        ]
        for name, strengths in load("detectors")["faults"]["by_strength"].items()
        for strength, each in strengths.items()
    ]
    return Table(["Fault", "Strength", "Harmful", "Flagged", "Cause first"], rows, ["detectors"])


def _when(alarms: dict) -> list[str]:
    return [_percent(alarms["at_the_end"]), _percent(alarms["live"])]


def false_alarms() -> Table:
    healthy = load("detectors")["healthy"]
    groups = {"**All learners**": healthy["all"], **{f"`{task}`": each for task, each in healthy["by_task"].items()}}
    groups |= {"The faults' twins": healthy["twins"], "Scripted controllers": healthy["controllers"]}
    rows = [[name, *_when(each)] for name, each in groups.items()]
    return Table(["Healthy runs", "A warning at the end", "At any of 20 checks"], rows, ["detectors"])


def false_alarms_by_kind() -> Table:
    kinds = load("detectors")["healthy"]["by_kind"]
    rows = [[f"`{kind}`", *map(_count, each.values())] for kind, each in kinds.items() if each["live"]["of"]]
    return Table(["Kind, in the healthy runs where it was checked", "At the end", "At any check"], rows, ["detectors"])


def unlearning_found() -> Table:
    stored = load("detectors")["unlearning"]
    rows = [["Healthy DQN", *_when(stored["healthy"])], ["A maze DQN that forgets", *_when(stored["forgets"])]]
    return Table(["Runs", "`unlearning` at the end", "At any check"], rows, ["detectors"])


def published_curves() -> Table:
    names = ["detectors", "detectors-calibration"]
    rows = [
        [f"`{label}`", *(_count(load(name)["dopamine"][label]["as_means"]) for name in names)]
        for label in load(names[0])["dopamine"]
    ]
    return Table(["Label", "Warned, in the report's games", "In the calibration games"], rows, names)


def acted_behaviours() -> Table:
    rows = [
        [
            f"`{kind}`",
            _count(each["handrail"]),
            f"{each['median_delay_episodes']:g}",
            _count(each["reward_scope"]),
            _count(each["gc_ratio"]),
        ]
        for kind, each in load("detectors")["acted"].items()
    ]
    return Table(["Kind", "Found", "Median delay, in episodes", "RewardScope", "GC ratio"], rows, ["detectors"])


def highway_steps() -> Table:
    names = ["fidelity-highway-fast", "fidelity-highway"]
    rows = [
        [
            f"`{name.removeprefix('fidelity-')}`",
            *(f"{load(name)[key]:,}" for key in ("decisions", "decisions_that_agree")),
        ]
        for name in names
    ]
    return Table(["World", "Decisions", "That agree to 0.001"], rows, names)


def highway_episodes() -> Table:
    def cell(each: dict) -> str:
        low, high = (short_number(each["difference"][end]) for end in ("low", "high"))
        return f"{short_number(each['highway_env'])} / {short_number(each['ours'])} [{low}, {high}]"

    names = ["fidelity-highway-fast", "fidelity-highway"]
    rows = [
        [
            f"`{name.removeprefix('fidelity-')}`",
            Path(policy.removesuffix("/model.zip")).name,
            *map(cell, measures.values()),
        ]
        for name in names
        for policy, measures in load(name)["policies"].items()
    ]
    return Table(["World", "Policy", "Crash rate", "Length", "Return"], rows, names)


def unity_policies() -> Table:
    theirs = {
        "PushBlock": (4.5, "78.6, 4.1, 0.945"),
        "Hallway": (0.7, "52, 2.57, 0.957"),
        "Pyramids": (1.75, "10.4, 14.6, 0.407"),
    }
    rows = []
    for name, play in load("unity-policies")["played"].items():
        reward, ratio = (
            Interval(play[key], *play["intervals"][key]) for key in ("mean_episode_reward", "gc_ratio_over_runs")
        )
        counts = (f"{play[key] / play['runs']:.1f}" for key in ("goals", "collisions"))
        rows.append([name, reward, theirs[name][0], *counts, ratio, theirs[name][1]])
    header = [
        "World",
        "Reward",
        "Unity's benchmark",
        "Goals",
        "Collisions",
        "GC ratio",
        "Table 3: goals, collisions, GC",
    ]
    return Table(header, rows, ["unity-policies"])


def _spread(values: np.ndarray) -> str:
    low, middle, high = (short_number(each) for each in np.quantile(values, [0, 0.5, 1]))
    return f"{middle} ({low} to {high})" if len(values) > 1 else middle


def _races(*names: str) -> Table:
    rows = []
    for name in names:
        for title, race in load(f"speed/{name}")["races"].items():
            (peer, theirs), *contenders = race["rates"].items()
            for contender, rates in contenders:
                medians = (f"{short_number(np.median(each))} {race['unit']}" for each in (rates, theirs))
                subject = title if contender == "Handrail" else contender
                rows.append([subject, next(medians), peer, next(medians), _spread(np.divide(rates, theirs))])
    return Table(["What", "A second", "Peer", "The peer's", "Ratio"], rows, [f"speed/{name}" for name in names])


def simulator_speed() -> Table:
    return _races("highway", "arenas", "what-if")


def training_speed() -> Table:
    return _races("dqn", "ppo")


def matrix_share() -> Table:
    return _races("matmul")


def recording_cost() -> Table:
    names, rows = ["speed/callback", "speed/recorder"], []
    for title, rounds in (each for name in names for each in load(name)["runs"].items()):
        shares = [each["handrail_seconds"] / each["trainer_seconds"] for each in rounds]
        rows.append([title, f"{np.median(shares):.1%} ({min(shares):.1%} to {max(shares):.1%})"])
    return Table(["What", "Handrail's time, against the trainer's"], rows, names)


def command_costs() -> Table:
    names = ["speed/commands", "speed/audit", "speed/audit-episodes"]
    rows = [
        [what, short_number(cost["seconds"]), f"{cost['mb']:,.0f}"]
        for name in names
        for what, cost in load(name)["commands"].items()
    ]
    peaks = list(load("speed/ppo-memory")["peak_mb_by_million_steps"].values())
    rows += [["A PushBlock worker, at its start", "", peaks[0]], ["The same, after 10 million steps", "", peaks[-1]]]
    return Table(["Command", "Seconds", "MB"], rows, [*names, "speed/ppo-memory"])


def dashboard_speed() -> Table:
    stored = load("speed/dashboard")
    rows = [[what.capitalize(), _spread(np.array(times))] for what, times in stored["seconds"].items()]
    rows.append(["The yardstick: `handrail audit` on that folder", short_number(stored["audit"]["seconds"])])
    return Table(["Wait for", "Seconds"], rows, ["speed/dashboard"])


def wrong_verdicts() -> Table:
    rows = [
        [name, *(_percent({"count": counts[verdict], "of": counts["of"]}) for verdict in ("pass", "fail"))]
        for name, counts in load("gates")["wrong_verdicts"].items()
    ]
    return Table(["A policy exactly at the limit", "Passed", "Failed"], rows, ["gates"])


def episodes_for_a_bound() -> Table:
    rows = [
        [
            *(f"{100 * each[key]:g}%" for key in ("limit", "rate")),
            *(f"{each[key]:,.0f}" for key in ("handrail", "pydsmc_fixed")),
            f"{1 - each['handrail'] / each['pydsmc_fixed']:.0%}",
            f"{each['pydsmc_sequential']:,}",
        ]
        for each in load("gates")["bounds"]
    ]
    return Table(["Limit", "True rate", "Handrail", "pydsmc, fixed", "Saved", "pydsmc, sequential"], rows, ["gates"])


def episodes_for_a_comparison() -> Table:
    peers, rows = ("step_500", "step_200", "lai_500"), []
    for title, low, high in (("10 to 20", 0.1, 0.2), ("20 to 40", 0.2, 0.4), ("Over 40", 0.4, 1), ("All", 0.1, 1)):
        pairs = [each for each in load("gates")["comparisons"] if low <= each["rates"][0] - each["rates"][1] < high]
        cells = []
        for peer in peers:
            ratios = [each["handrail"] / each[peer] for each in pairs if each["handrail"] and each[peer]]
            cells.append(
                f"{1 - np.exp(np.log(ratios).mean()):.0%}" + f" ({len(ratios)} pairs)" * (len(ratios) < len(pairs))
            )
        rows.append([title, len(pairs), f"{np.median([each['handrail'] or np.inf for each in pairs]):.0f}", *cells])
    header = ["Points apart", "Pairs", "Handrail's episodes", "Saved against STEP", "STEP, tuned for 200", "Lai's test"]
    return Table(header, rows, ["gates", "highway-outcomes"])


def choosing_the_best() -> Table:
    stored, names = load("gates")["selection"], {"handrail": "`--best`", "even": "The same episodes, shared evenly"}
    rows = [
        [
            title,
            f"{stored['episodes']:.0f}",
            Interval(*(100 * (stored[key][0] + side * 1.96 * stored[key][1]) for side in (0, -1, 1))),
        ]
        for key, title in names.items()
    ]
    return Table(["Method", "Episodes", "Points of success lost"], rows, ["gates"])


def evaluate_speed() -> Table:
    return _races("evaluate")


def evaluate_growth() -> Table:
    rows = [
        [what.replace(" 1 episodes", " 1 episode"), short_number(cost["seconds"]), f"{cost['mb']:,.0f}"]
        for what, cost in load("speed/evaluate-growth")["commands"].items()
    ]
    return Table(["A whole process", "Seconds", "MB"], rows, ["speed/evaluate-growth"])


def guard_speed() -> Table:
    return _races("guard")
