"""The stored results, and a study's intervals and claims worked out from its seeds."""

import json
import math
from functools import cache
from pathlib import Path
from typing import NamedTuple

from handrail.core.settings import parse_overrides
from handrail.lab.studies.claims import Judgement, judge, matching
from handrail.lab.studies.samples import Sample
from handrail.lab.studies.study import Study, load_study
from handrail.metrics import Interval, intervals

ROOT = Path(__file__).resolve().parents[2]
RESULTS = ROOT / "docs" / "results"


class Table(NamedTuple):
    header: list[str]
    rows: list[list]
    sources: list[str]


@cache
def load(name: str) -> dict:
    return json.loads((RESULTS / f"{name}.json").read_text("utf-8"))


def _command_of(name: str) -> tuple[str, list[tuple[str, str]]]:
    _, _, study, *words = load(name)["command"].split()
    return study, list(zip(words[::2], words[1::2], strict=True))


@cache
def study_of(name: str) -> Study:
    study, options = _command_of(name)
    overrides = parse_overrides([value for flag, value in options if flag == "--set"])
    return load_study(study, overrides=overrides, size=dict(options).get("--size"))


@cache
def samples_of(name: str) -> dict[str, dict[str, Sample]]:
    study = study_of(name)
    return {
        variant: {
            key: Sample.of(
                study.variants[variant].world.name, stored["seeds"], stored["measures"][key]["per_seed"], measure.scale
            )
            for key, measure in study.measures(variant).items()
            if key in stored["measures"]
        }
        for variant, stored in load(name)["variants"].items()
    }


@cache
def judgements_of(name: str) -> list[Judgement]:
    """Of the claims whose variants have all their seeds. To judge sooner would be a look that was not planned."""
    study, samples = study_of(name), samples_of(name)
    planned = 1 if study.looks else int(dict(_command_of(name)[1]).get("--seeds", 1))
    complete = {variant for variant, stored in load(name)["variants"].items() if len(stored["seeds"]) >= planned}
    claims = [each for each in study.claims if {*matching(sum(each.subjects, ()), study.variants)} <= complete]
    return [judge(claim, samples, study.looks) for claim in claims]


def judged_again(name: str) -> dict:
    stored = json.loads(json.dumps(load(name)))
    for measures in stored.get("conditions", {}).values():
        for figures in measures.values():
            figures |= _as_json(intervals.mean(figures["per_seed"]))
    if "study" in stored:
        for variant, samples in samples_of(name).items():
            for key, sample in samples.items():
                stored["variants"][variant]["measures"][key] |= _as_json(sample.mean())
        stored["claims"] = [
            {"claim": claim.text, "test": claim.test, **_as_json(interval), "outcome": outcome}
            for claim, interval, outcome in judgements_of(name)
        ]
    return stored


def _as_json(interval: Interval) -> dict:
    return {part: value if math.isfinite(value) else None for part, value in interval._asdict().items()}
