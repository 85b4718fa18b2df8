"""`handrail study`"""

from pathlib import Path

from handrail.cli.options import FiguresFolder, Overrides, Repeated, Trust


def study(
    name: str,
    /,
    *,
    out: Path | None = None,
    size: str | None = None,
    seeds: int | None = None,
    only: Repeated = (),
    overrides: Overrides = (),
    workers: int | None = None,
    batch: int | None = None,
    ray: str | None = None,
    trust: Trust = (),
    figures: FiguresFolder = None,
) -> int:
    """Train every variant on every seed, and report. Run it again to resume.

    Parameters
    ----------
    name
        A built-in study (cliff-maze, maze-sweep, maze-sac, forgetting, retention, highway, blind-spots, arenas,
        strange-behaviour, time-penalty, interventions, time-penalty-interventions, crowds, crowd-budgets, rescue), or
        your own TOML file.
    out
        The folder for the report, the results and the runs. The default is runs/NAME.
    size
        One of the study's other sizes, such as quick, narrow or extended.
    seeds
        Trials for each variant. The default is the study's own.
    only
        Run and report only this variant, or those that match a pattern such as 'hallway-*'. Repeat it for more.
    workers
        Trials, or batches, to train at once. The default is a trial for each core, or one batch.
    batch
        Seeds of a variant to train as one batch. The default is 32 where JAX sees a GPU, and otherwise 1.
    ray
        Train on the Ray cluster at this address, such as head:6379, or auto.
    """
    from handrail.cli.terminal import print_study, progress_bars, to_json
    from handrail.core.settings import parse_overrides
    from handrail.core.user_code import trust_modules
    from handrail.io.runs.files import write_atomically
    from handrail.lab.figures.report import study_report
    from handrail.lab.studies.results import analyse_study
    from handrail.lab.studies.runner import choose_executor, run_study
    from handrail.lab.studies.study import Trial, load_study

    trust_modules(trust, typed=overrides)
    executor = choose_executor(workers, batch, ray)
    plan = load_study(name, seeds, parse_overrides(overrides), size)
    plan = plan.only(only) if only else plan
    out = out or Path("runs", plan.name)
    done: dict[str, dict[int, float]] = {variant: {} for variant in plan.variants}
    with progress_bars(dict.fromkeys(plan.variants, plan.seeds)) as show:

        def on_progress(trial: Trial, fraction: float) -> None:
            done[trial.variant][trial.config.seed] = fraction
            show(trial.variant, sum(done[trial.variant].values()))

        failures = run_study(plan, out, executor, on_progress)

    result = analyse_study(plan, out, failures)
    write_atomically(out / "results.json", to_json(result.to_json()).encode())
    report = study_report(result)
    report.write(out / "report.html")
    if figures:
        report.export_figures(figures)
    print_study(result, out / "report.html")
    return 0
