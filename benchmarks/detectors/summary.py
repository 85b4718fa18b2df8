"""The benchmark's rows as the figures that docs/validation/detectors.md publishes."""

from collections import Counter
from statistics import median

from cases import SCRIPTED_KINDS
from faults import SOURCES

from handrail.diagnostics.detectors.registry import DETECTORS
from handrail.metrics import proportion


def _share(flags: list) -> dict:
    count = sum(map(bool, flags))
    _, low, high = proportion(count, len(flags))
    return {"count": count, "of": len(flags), "interval": [round(low, 3), round(high, 3)] if flags else None}


def _having(rows: list[dict], **wanted) -> list[dict]:
    return [row for row in rows if all(row.get(key) == value for key, value in wanted.items())]


def _alarms(rows: list[dict], kind: str | None = None) -> dict:
    return {when: _share([kind in row[when] if kind else row[when] for row in rows]) for when in ("at_the_end", "live")}


def _recall(rows: list[dict]) -> dict:
    harmful = _having(rows, label="harmful")
    return {
        "runs": len(rows),
        "flagged": _share([row["at_the_end"] for row in harmful]),
        "cause_first": _share([row["at_the_end"][:1] == [row["cause"]] for row in harmful]),
        "harmless_flagged": _share([row["at_the_end"] for row in _having(rows, label="harmless")]),
    }


def _faults(rows: list[dict]) -> dict:
    faulty = [row for row in rows if "fault_name" in row]
    algorithms = {name: [row for row in faulty if row["task"].endswith(name.lower())] for name in ("PPO", "DQN", "SAC")}
    missed = [row for row in _having(faulty, label="harmful") if row["at_the_end"][:1] != [row["cause"]]]
    return {
        "all": _recall(faulty),
        "without_a_control": len(_having(faulty, label="no control")),
        "by_source": {
            name: _recall([row for row in faulty if row["fault_name"] in each]) for name, each in SOURCES.items()
        },
        "by_algorithm": {name: _recall(members) for name, members in algorithms.items()},
        "by_strength": {
            name: {
                str(strength): _recall(_having(faulty, fault_name=name, strength=strength))
                for strength in fault.strengths
            }
            for faults in SOURCES.values()
            for name, fault in faults.items()
        },
        "missed": {row["name"]: row["at_the_end"] for row in missed},
    }


def _acted(rows: list[dict]) -> dict:
    delays = [row["delay"] for row in rows if row["delay"] is not None and row["is_late"]]
    return {
        "handrail": _share([row["delay"] is not None for row in rows]),
        "median_delay_episodes": median(delays) if delays else None,
        "reward_scope": _share([row["peer"]["after_onset"] for row in rows]),
        "gc_ratio": _share([row["gc"] for row in rows]),
    }


def summarise(rows: list[dict], curves: list[dict]) -> dict:
    healthy = _having(rows, label="healthy")
    controllers, learners = _having(healthy, maker="script"), [row for row in healthy if row["maker"] != "script"]
    q_learners, twins = _having(learners, is_q_learning=True), _having(learners, is_fresh=False)
    learners = _having(learners, is_fresh=True) or twins
    return {
        "faults": _faults(rows),
        "healthy": {
            "twins": _alarms(twins),
            "all": _alarms(learners),
            "by_task": {
                task: _alarms(_having(learners, task=task)) for task in Counter(row["task"] for row in learners)
            },
            "by_kind": {
                kind: _alarms([row for row in learners if kind in row["checked"]], kind) for kind, *_ in DETECTORS
            },
            "controllers": _alarms(controllers) | {"reward_scope": _share([row["peer"]["any"] for row in controllers])},
            "false_alarms": {row["name"]: [row["at_the_end"], row["live"]] for row in healthy if row["live"]},
        },
        "unlabelled": _alarms(_having(rows, label="unlabelled")),
        "unlearning": {
            "healthy": _alarms(q_learners, "unlearning"),
            "healthy_and_checked": sum("unlearning" in row["checked"] for row in q_learners),
            "forgets": _alarms(_having(rows, label="forgets"), "unlearning"),
        },
        "acted": {kind: _acted(_having(rows, kind=kind)) for kind in SCRIPTED_KINDS},
        "dopamine": {
            label: {
                way: _share([row[way] for row in _having(curves, label=label)]) for way in ("as_means", "as_episodes")
            }
            for label in ("healthy", "collapses", "never-learns")
        },
    }
