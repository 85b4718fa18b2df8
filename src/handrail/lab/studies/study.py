"""A study file, and the trials that it asks for."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import chain, product
from pathlib import Path
from typing import Any, NamedTuple, Self

from pydantic import Field, PositiveInt, field_validator

from handrail.core.errors import HandrailError, nearest
from handrail.core.settings import Settings, merge, named, read_toml
from handrail.core.user_code import import_trusted
from handrail.diagnostics.detectors.registry import DETECTORS, Detector, choose_detectors
from handrail.integrations.highway_env.scenario import Scenario, read_scenarios
from handrail.lab.studies.claims import Claim, check_names, matching
from handrail.lab.studies.counterfactuals import Disturb, WhatIfEvaluation
from handrail.lab.studies.guarding import Guarding
from handrail.lab.studies.measures import Measure, measures_for
from handrail.lab.studies.playing import PlaySettings
from handrail.lab.studies.post_training import PostTraining
from handrail.lab.training.config import TrainConfig, resolve_config
from handrail.lab.worlds.catalog import settings_class
from handrail.lab.worlds.highway.settings import HighwaySettings

BUILT_IN = Path(__file__).with_name("builtin")
MAX_TRIALS = 10_000
_AS_WRITTEN = ("question", "answered_by", "seeds", "looks", "claims", "play", "what_if", "disturb", "published")


class StudyFile(Settings):
    extends: str | None = Field(None, description="A built-in study, which this file is laid over.")
    title: str = ""
    question: str = ""
    answered_by: str | None = Field(None, description="For a question that no claim decides: a measure to rank by.")
    seeds: int = Field(5, ge=1, description="Trials for each variant, with seeds 0, 1, 2 and so on.")
    looks: tuple[PositiveInt, ...] = Field(
        (), max_length=20, description="If seeds may be added later, the numbers of them at which claims are judged."
    )
    run: dict[str, Any] = Field({}, description="Settings that the variants share.")
    worlds: dict[str, dict[str, Any]] = Field({}, description="Settings that the variants in one world share.")
    variants: dict[str, dict[str, Any]] = Field({"default": {}}, min_length=1)
    sizes: dict[str, dict[str, Any]] = Field({}, description="Each is laid over the whole file when it is asked for.")
    play: PlaySettings | None = None
    guard: Guarding | None = None
    what_if: WhatIfEvaluation | None = None
    disturb: Disturb | None = None
    scenarios: tuple[str, ...] = Field((), description="On a highway, the scenario files to probe in place of `paper`.")
    detectors: tuple[str, ...] = Field((), description="Your own, each as module:function.")
    published: dict[str, dict[str, float]] = Field(
        {}, description="By variant and measure, figures to show beside ours."
    )
    claims: tuple[Claim, ...] = ()

    @classmethod
    def valid_keys(cls) -> list[str]:
        return [*cls.model_fields, *(f"run.{key}" for key in TrainConfig.valid_keys() if key != "seed")]

    @field_validator("variants")
    @classmethod
    def _names_suit_folders(cls, variants: dict[str, Any]) -> dict[str, Any]:
        for name in variants:
            if not re.fullmatch(r"\w[\w .=+-]{0,79}", name):
                raise ValueError(f"{name!r} names a folder: use up to 80 letters, digits, spaces and . = + - _")
        if len({name.casefold() for name in variants}) < len(variants):
            raise ValueError("two names differ only in letter case, and would share a folder")
        return variants


class Trial(NamedTuple):
    variant: str
    config: TrainConfig
    folder: Path


@dataclass(frozen=True)
class Study:
    name: str
    title: str
    question: str
    seeds: int
    variants: dict[str, TrainConfig]
    claims: tuple[Claim, ...]
    play: PlaySettings | None = None
    published: dict[str, dict[str, float]] = field(default_factory=dict)
    what_if: WhatIfEvaluation | None = None
    disturb: Disturb | None = None
    scenarios: tuple[Scenario, ...] = ()
    detectors: Sequence[Detector] = DETECTORS
    answered_by: str | None = None
    looks: tuple[int, ...] = ()
    guard: Guarding | None = None

    @property
    def post_training(self) -> list[PostTraining]:
        return [each for each in (self.play, self.guard, self.what_if, self.disturb) if each]

    def measures(self, variant: str) -> dict[str, Measure]:
        return measures_for(self.variants[variant], self.post_training)

    def check(self) -> None:
        for evaluation in self.post_training:
            evaluation.check_suits(self.variants.values())
        for config, scenario in product(self.variants.values(), self.scenarios):
            if not isinstance(config.world, HighwaySettings):
                raise HandrailError(f"scenarios need a highway, and {config.world.name} is not one")
            scenario.check_lanes(config.world.lanes_count)
        measures = {name: self.measures(name) for name in self.variants}
        for claim in self.claims:
            check_names("a claim", chain(*claim.subjects), [claim.measure], measures)
        if self.answered_by and not any(self.answered_by in each for each in measures.values()):
            check_names("answered_by", ["*"], [self.answered_by], measures)
        for name, figures in self.published.items():
            check_names("published", [name], figures, measures)

    def only(self, patterns: tuple[str, ...]) -> Self:
        """The variants that match, and the claims that they can be set against."""
        check_names("--only", patterns, [], dict.fromkeys(self.variants, ()))
        kept = matching(patterns, self.variants)
        claims = [claim for claim in self.claims if all(matching(each, kept) for each in claim.subjects)]
        if any(claim.decides and claim not in claims for claim in self.claims):  # The rest are only half an answer.
            claims = [claim.model_copy(update={"decides": False}) for claim in claims]
        return replace(self, variants={name: self.variants[name] for name in kept}, claims=tuple(claims))

    def trials(self, out: Path) -> list[Trial]:
        return [
            Trial(variant, config.model_copy(update={"seed": seed}), out / f"{variant}-seed-{seed}")
            for seed in range(self.seeds)
            for variant, config in self.variants.items()
        ]


def built_in_studies() -> list[str]:
    return sorted(path.stem for path in BUILT_IN.glob("*.toml"))


def load_study(
    name_or_path: str, seeds: int | None = None, overrides: Mapping[str, Any] | None = None, size: str | None = None
) -> Study:
    """`overrides` apply to every variant, and win over the file."""
    path = _locate(name_or_path)
    table = read_toml(path)
    try:
        table = merge(_extended(table["extends"]), table) if "extends" in table else table
        table = merge(table, _size(StudyFile.from_table(table), size), {} if seeds is None else {"seeds": seeds})
        file = StudyFile.from_table(table)
        for world in file.worlds:
            settings_class(world)
        if file.seeds * len(file.variants) > MAX_TRIALS:
            raise HandrailError(f"a study may have at most {MAX_TRIALS:,} trials")
        study = Study(
            name=f"{path.stem}-{size}" if size else path.stem,
            title=file.title or path.stem,
            variants={name: _resolve_variant(file, name, overrides or {}) for name in file.variants},
            scenarios=tuple(chain(*(_scenarios(each, path.parent) for each in file.scenarios))),
            detectors=choose_detectors(map(import_trusted, file.detectors), ()),
            guard=file.guard and file.guard.beside(file.play),
            **{key: getattr(file, key) for key in _AS_WRITTEN},
        )
        study.check()
    except HandrailError as error:
        raise HandrailError(f"{name_or_path}: {error}") from None
    return study


def _extended(name: Any) -> Mapping[str, Any]:
    if name not in built_in_studies():
        raise HandrailError(
            f"extends names a built-in study; the nearest is {nearest(str(name), built_in_studies())!r}"
        )
    table = read_toml(BUILT_IN / f"{name}.toml")
    return merge(_extended(table["extends"]), table) if "extends" in table else table


def _scenarios(name: str, beside: Path) -> list[Scenario]:
    return read_scenarios(beside / Path(name).expanduser() if Path(name).suffix else name)


def _size(file: StudyFile, size: str | None) -> Mapping[str, Any]:
    if size is not None and size not in file.sizes:
        raise HandrailError(f"there is no size {size!r}; it has {', '.join(file.sizes) or 'only one'}")
    return file.sizes[size] if size else {}


def _resolve_variant(file: StudyFile, name: str, overrides: Mapping[str, Any]) -> TrainConfig:
    world = named(merge(file.run, file.variants[name], overrides).get("world"))
    in_world = file.worlds.get(str(world.get("name")), {}) if isinstance(world, Mapping) else {}
    layers, lengths = (file.run, in_world, file.variants[name], overrides), {"steps", "episodes"}
    # The last layer to give a length decides it, or an earlier one in the other unit would cut it short.
    deciding = next((layer for layer in reversed(layers) if lengths & layer.keys()), file.run)
    table = {key: value for key, value in merge(*layers).items() if key not in lengths or key in deciding}
    if {"seed", "seeds"} & table.keys():
        raise HandrailError("a study chooses each trial's seed: give their number as seeds, at the top, or --seeds")
    try:
        return resolve_config(table)
    except HandrailError as error:
        raise HandrailError(f"{error} (in variant {name!r})") from None


def _locate(name_or_path: str) -> Path:
    if name_or_path in built_in_studies():
        return BUILT_IN / f"{name_or_path}.toml"
    path = Path(name_or_path).expanduser()
    if path.suffix or path.is_file():
        return path
    raise HandrailError(
        f"unknown study {name_or_path!r}; the nearest is {nearest(name_or_path, built_in_studies())!r} "
        f"of {', '.join(built_in_studies())}. Or give a TOML file"
    )
