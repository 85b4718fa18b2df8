"""Tables of the studies. Each function is named as its table is."""

import numpy as np
from stored import Table, judgements_of, load, samples_of, study_of

from handrail.core.text import short_number
from handrail.lab.studies.claims import MIN_SEEDS, Claim
from handrail.lab.studies.samples import Sample
from handrail.lab.worlds.maze.layout import MazeLayout
from handrail.metrics import Interval, intervals

_OUTCOMES = {"reproduced": "yes", "not reproduced": "no", "inconclusive": "?"}
_RATINGS = {
    "advantage_gap": "Best minus mean Q",
    "action_gap": "Best minus worst Q",
    "q_variance": "Q variance",
    "decisiveness": "Decisiveness",
}
PLAY = {"Goals": "play_goals", "Collisions": "play_collisions", "GC ratio": "play_gc_ratio"}
THE_PAPERS = "The paper's goals, collisions, GC"
_METHODS = ("exponential", "adaptive", "karino", "untried", "rehearsal")


def _reading(claim: Claim) -> str:
    bounds = [f"{sign} {bound:,g}" for sign, bound in ((">", claim.above), ("<", claim.below)) if bound is not None]
    kind = "difference in " if claim.minus else "ratio of " if claim.over else ""
    return f"{kind}{'the spread of ' if claim.statistic == 'deviation' else ''}`{claim.measure}` {', '.join(bounds)}"


def claims(name: str, **repeats: str) -> Table:
    outcomes = [{each.claim.test: each.outcome for each in judgements_of(one)} for one in (name, *repeats.values())]
    rows = [
        [claim.text, _reading(claim), interval, *(_OUTCOMES[column[claim.test]] for column in outcomes)]
        for claim, interval, _ in judgements_of(name)
    ]
    return Table(["Claim", "Our reading", "Measured", "Reproduced", *repeats], rows, [name, *repeats.values()])


def _cell(sample: Sample) -> str:
    return f"{sample.values.sum():.0f} of {len(sample.values)}" if sample.scale == "binary" else str(sample.mean())


def _measures(name: str, columns: dict[str, str], variants: tuple[str, ...] = ()) -> Table:
    samples = samples_of(name)
    rows = [[f"`{each}`", *(_cell(samples[each][key]) for key in columns.values())] for each in variants or samples]
    return Table(["Variant", *columns], rows, [name])


def as_published(figures: dict[str, float] | None) -> str:
    return ", ".join(f"{figure:g}" for figure in (figures or {}).values())


def maze_claims() -> Table:
    return claims("cliff-maze", Strict="cliff-maze-strict", Jitter="cliff-maze-jitter", Noise="cliff-maze-noise")


def maze_settings() -> Table:
    names = ["cliff-maze", "cliff-maze-strict", "cliff-maze-jitter", "cliff-maze-noise"]
    columns = {
        "Final reward": "final_reward",
        "Retention": "retention",
        "Unlearned": "unlearned",
        "Diverged": "diverged",
    }
    tables = {name.removeprefix("cliff-maze").strip("-") or "as it is": _measures(name, columns) for name in names}
    rows = [[setting.capitalize(), *row] for setting, table in tables.items() for row in table.rows]
    return Table(["Setting", "Schedule", *columns], rows, names)


def maze_sac() -> Table:
    names, rows = ["cliff-maze-extended", "maze-sac"], []
    for name in names:
        for variant, samples in samples_of(name).items():
            learned = samples["final_reward"].values > 9
            walk = _episodes_to_a_goal_at_random(study_of(name).variants[variant].world)
            rows.append([f"`{variant}`", f"{learned.sum()} of {len(learned)}", _cell(samples["collisions"]), walk])
    return Table(
        ["Variant", "Final reward over 9", "Falls in training", "A random walk's episodes a goal"], rows, names
    )


def _episodes_to_a_goal_at_random(layout: MazeLayout) -> str:
    """Exact, from the walk's Markov chain on the lattice. The time limit is ignored."""
    points = layout.lattice()
    moves = np.isclose(layout.landings(points)[:, :, None], points).all(axis=-1).mean(axis=1)
    moves[layout.ends_episode(*points.T)] = 0
    chances = np.linalg.solve(np.eye(len(points)) - moves, layout.goal.contains(*points.T))
    return short_number(1 / chances[np.isclose(points, layout.start).all(axis=1)].item())


def forgetting() -> Table:
    table = _measures(
        "forgetting", {"Final reward": "final_reward", "Retention": "retention", "Unlearned": "unlearned"}
    )
    for row, stored in zip(table.rows, load("forgetting")["variants"].values(), strict=True):
        row.append(
            ", ".join(
                f"{each['estimate'] * len(stored['seeds']):.0f}" for each in stored["unlearned_by_length"].values()
            )
        )
    return table._replace(header=[*table.header, "Warned by each 1,000th episode"])


def highway_claims() -> Table:
    return claims("highway")


def highway_extended() -> Table:
    columns = {"Final criticality over episode 1,000's": "found_since_1000", "Final reward": "final_reward"}
    return _measures("highway-extended", columns | {"Crashes in training": "collisions"})


def highway_extended_claims() -> Table:
    return claims("highway-extended")


def highway_real_stack() -> Table:
    columns = {"Final reward": "final_reward", "Mean reward": "mean_reward", "Crashes": "collisions"}
    table = _measures(
        "highway-sb3", columns | {"Criticality: episode 1,000 over 100": "early_rise", "Final over 1,000": "since_1000"}
    )
    ours = samples_of("blind-spots")["exponential"]
    keys = (*columns.values(), "early_rise", "since_1000")
    spans = [f"{short_number(ours[key].values.min())} to {short_number(ours[key].values.max())}" for key in keys]
    return Table(
        table.header, [*table.rows, ["Ours, `exponential`, ten seeds", *spans]], ["highway-sb3", "blind-spots"]
    )


def retention() -> Table:
    columns = {"Within a tenth": "near_truth", "The gap's criticality over its exact value": "share_of_truth"}
    return _measures(
        "retention", columns | {"Final reward": "final_reward", "Falls in training": "collisions"}, _METHODS
    )


def retention_claims() -> Table:
    return claims("retention")


def blind_spots() -> Table:
    columns = {"Critical states unseen": "blind_share", "The same, by Q variance": "q_variance_blind_share"}
    columns |= {"Final reward": "final_reward", "Crashes in training": "collisions", "Unlearned": "unlearned"}
    return _measures("blind-spots", columns)


def blind_spot_claims() -> Table:
    return claims("blind-spots")


def cheap_measures() -> Table:
    def pooled(name: str, key: str) -> Sample:
        return Sample.pooled([each[key] for each in samples_of(name).values()])

    cells = [(name, score) for name in ("retention", "blind-spots") for score in ("correlation", "separation")]
    rows = [
        [title, *(pooled(name, f"{key}_{score}").mean() for name, score in cells)] for key, title in _RATINGS.items()
    ]
    leads = [pooled(name, f"advantage_gap_{score}").minus(pooled(name, f"q_variance_{score}")) for name, score in cells]
    header = ["Measure", "Maze: correlation", "AUROC", "Highway: correlation", "AUROC"]
    return Table(header, [*rows, ["The first less Q variance", *leads]], ["retention", "blind-spots"])


def criticality_or_uncertainty() -> Table:
    columns = {"Of the variance between actions": "truth_in_actions", "Of that between heads": "truth_in_heads"}
    return _measures("retention", columns, ("rehearsing-ensemble", "ensemble"))


def disturbances() -> Table:
    columns = {"Undisturbed": "undisturbed", "5% of actions random": "random_5", "The most critical 1%": "timed_1"}
    columns |= {"The most critical 5%": "timed_5", "Shifted starts": "shifted"}
    columns = {title: f"collisions_{key}" for title, key in columns.items()}
    maze = _measures("retention", columns, ("stopped-early", "exponential", "adaptive", "rehearsal"))
    highway = _measures("blind-spots", columns, ("exponential", "rehearsal"))
    rows = [[world, *row] for world, table in (("Maze", maze), ("Highway", highway)) for row in table.rows]
    return Table(["World", *maze.header], rows, ["retention", "blind-spots"])


def arenas() -> Table:
    rows = []
    for variant, stored in load("arenas")["variants"].items():
        seeds = [
            ", ".join(map(short_number, samples_of("arenas")[variant][key].values))
            for key in ("final_reward", "final_gc_ratio")
        ]
        rows.append(
            [f"`{variant}`", f"{stored['config']['steps']:,}", f"{np.mean(stored['cpu_seconds']) / 60:.1f}", *seeds]
        )
    return Table(["Variant", "Steps", "Minutes", "Reward, seeds 0, 1, 2", "GC ratio, seeds 0, 1, 2"], rows, ["arenas"])


def arena_claims() -> Table:
    return claims("arenas")


def behaviour_claims() -> Table:
    return claims("time-penalty", **{"As a collision penalty": "strange-behaviour"})


def behaviour_cases() -> Table:
    cases, stored = study_of("time-penalty").variants, load("time-penalty")["variants"]
    table, rows = _measures("time-penalty", PLAY, tuple(cases)), []
    charged = samples_of("strange-behaviour")
    for row, (variant, config) in zip(table.rows, cases.items(), strict=True):
        rewards = f"{config.world.goal_reward:g}, {config.world.time_penalty:g}"
        other, warnings = _means(charged[variant]), _warnings(stored[variant])
        published = as_published(study_of("time-penalty").published.get(variant))
        rows.append([row[0], f"{config.agent.curiosity.strength:g}", rewards, *row[1:], published, other, warnings])
    header = ["Case", "Curiosity", "Goal, penalty", *PLAY, THE_PAPERS, "As a collision penalty", "Warnings (seeds)"]
    return Table(header, rows, ["time-penalty", "strange-behaviour"])


def full_size_cases() -> Table:
    stored, published = load("table-5")["variants"], study_of("table-5").published
    full, narrow, rows = samples_of("table-5"), samples_of("time-penalty"), []
    for variant, figures in published.items():
        seeds, means = len(stored[variant]["seeds"]), [full[variant][key].mean() for key in PLAY.values()]
        cells = [mean if seeds >= MIN_SEEDS else short_number(mean.estimate) for mean in means]
        others = [as_published(figures), _means(narrow[variant]), _warnings(stored[variant])]
        rows.append([f"`{variant}`", seeds, *cells, *others])
    header = ["Case", "Seeds", *PLAY, THE_PAPERS, "On narrow networks", "Warnings (seeds)"]
    return Table(header, rows, ["table-5", "time-penalty"])


def full_size_claims() -> Table:
    return claims("table-5", **{"On narrow networks": "time-penalty"})


def _means(samples: dict[str, Sample]) -> str:
    return ", ".join(short_number(samples[key].mean().estimate) for key in PLAY.values())


def _warnings(stored: dict) -> str:
    return ", ".join(f"{kind} ({count})" for kind, count in stored["warnings"].items())


def rescue() -> Table:
    samples, signals = (
        samples_of("rescue")["over-curious"],
        {"GC ratio": "gc_ratio", "Goals": "goals", "Collisions": "collisions"},
    )
    rows = [
        [title, *(samples[f"{key}_{when}"].mean() for when in ("before", "after", "twin", "gain"))]
        for title, key in signals.items()
    ]
    return Table(
        ["An episode", "Before", "After the remedy", "The control run", "After less the control run"], rows, ["rescue"]
    )


def advice() -> Table:
    def crashes(condition: str) -> Interval:
        return intervals.mean(load("advice")["conditions"][condition]["crashes"]["per_seed"])

    kinds = (
        " in random states",
        " in critical states",
        ", critical less random",
        " by learned criticality",
        ", learned less random",
    )
    rows = [[budget, *(crashes(f"{budget}{kind}") for kind in kinds)] for budget in (3, 6)]
    rows = [[0, crashes("no advice"), *[""] * 4], *rows, ["Every step", crashes("the driver alone"), *[""] * 4]]
    return Table(
        ["Budget", "At random", "By Q variance", "Less random", "By learned criticality", "Less random"],
        rows,
        ["advice"],
    )
