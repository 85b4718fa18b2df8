"""Complete a study's stored result: python benchmarks/studies.py NAME [--size S] [--seeds N] [--only V] [--as F]

Each trial is stored as it ends, so a study can be completed in parts, on any machine. Several can run at once, and each
takes the next free trial. Then run python benchmarks/tables, which works out the intervals and judges the claims.
"""

import argparse
import json
import math
import shutil
from collections import Counter
from contextlib import suppress
from dataclasses import replace

from filelock import FileLock, Timeout
from results import COMMIT, ROOT

from handrail.core.process import prepare_jax
from handrail.core.settings import differences
from handrail.lab.studies.jobs import Job, carry_out
from handrail.lab.studies.results import analyse_study
from handrail.lab.studies.study import Study, load_study

PARTS = ROOT / "runs" / "parts"
LISTS = ("seeds", "cpu_seconds", "wall_seconds")


def summary_of(study, variant, seed):
    """Train one trial, and keep only its measures."""

    class OneTrial(Study):
        def trials(self, out):
            return super().trials(out)[seed:]

    one = OneTrial(**vars(replace(study, variants={variant: study.variants[variant]}, seeds=seed + 1, claims=())))
    [trial] = one.trials(PARTS / study.name)
    if reason := carry_out(Job(trial.config, trial.folder, study.post_training), lambda _: None):
        raise SystemExit(f"{trial.folder.name} failed: {reason}")
    summary = analyse_study(one, PARTS / study.name, {}).to_json()["variants"][variant]
    shutil.rmtree(trial.folder)
    return summary


def joined(old, new):
    """What is worked out from all seeds at once, and cannot be again from their measures, is dropped."""
    if changes := differences(old.get("config", {}), new["config"]):
        raise SystemExit(f"The stored trials had other settings: {'; '.join(changes)}")
    measures, earlier = {}, old.get("measures", {})
    for name, each in new["measures"].items():
        before = earlier[name]["per_seed"] if name in earlier else [None] * len(old.get("seeds", ()))
        measures[name] = {
            "per_seed": [*before, *(value if math.isfinite(value) else None for value in each["per_seed"])]
        }
    lists = {key: [*old.get(key, ()), *new[key]] for key in LISTS}
    warnings = Counter(old.get("warnings")) + Counter(new["warnings"])
    has_all_warnings = not old or "warnings" in old
    counted = {"warnings": dict(warnings.most_common())} if has_all_warnings else {}
    return {"config": new["config"], **lists, "measures": measures, **counted}


def complete(study, path, command):
    def stored():
        return json.loads(path.read_text("utf-8")) if path.exists() else {"study": study.name, "variants": {}}

    for trial in study.trials(PARTS):
        variant, seed = trial.variant, trial.config.seed
        with suppress(Timeout), FileLock(PARTS / f"{study.name}-{variant}-{seed}.lock", timeout=0):
            with FileLock(PARTS / f"{study.name}.lock"):
                if seed in stored()["variants"].get(variant, {}).get("seeds", ()):
                    continue
            summary = summary_of(study, variant, seed)
            with FileLock(PARTS / f"{study.name}.lock"):
                result = stored()
                commits = dict.fromkeys([*result.get("commit", COMMIT).split(" and "), COMMIT])
                result["variants"][variant] = joined(result["variants"].get(variant, {}), summary)
                result |= {"commit": " and ".join(commits), "command": command}
                path.write_text(json.dumps(result, indent=1, ensure_ascii=False) + "\n", "utf-8")
            print(f"{variant}, seed {seed}: {summary['cpu_seconds'][0]:.0f} s", flush=True)


if __name__ == "__main__":
    prepare_jax()
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("name")
    parser.add_argument("--size")
    parser.add_argument("--seeds", type=int)
    parser.add_argument("--only", action="append")
    parser.add_argument("--as", dest="file", help="The result's name, if not the study's: for a second size of it.")
    asked = parser.parse_args()
    study = load_study(asked.name, asked.seeds, size=asked.size)
    options = f" --size {asked.size}" * bool(asked.size) + f" --seeds {study.seeds}"
    if asked.file:
        options += "".join(f" --only {variant}" for variant in asked.only or ()) + f" --as {asked.file}"
    complete(
        study.only(tuple(asked.only)) if asked.only else study,
        ROOT / "docs" / "results" / f"{asked.file or asked.name}.json",
        f"python benchmarks/studies.py {asked.name}{options}",
    )
