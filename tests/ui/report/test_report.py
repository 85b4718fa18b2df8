import io
import json
from dataclasses import replace

import polars as pl
import pytest
from builders import tiny_config
from playwright.sync_api import expect
from pypdf import PdfReader

from handrail import load_run
from handrail.diagnostics.audit import audit_run
from handrail.lab.figures.report import study_report
from handrail.lab.studies.results import analyse_study
from handrail.lab.studies.study import load_study
from handrail.lab.training.loop import train
from handrail.ui.report.audit import audit_report


@pytest.fixture(scope="module")
def forgetting(tmp_path_factory):
    """The real maze at the setting where it is forgotten. Most agents forget, but which do depends on the processor."""
    study = load_study("forgetting", seeds=1, overrides={"episodes": 3500})
    study = replace(study, variants={"forgets": study.variants["replay-10k-floor-0"]})
    for seed in range(5):
        out = tmp_path_factory.mktemp("study")
        _, config, folder = study.trials(out)[0]
        train(config.model_copy(update={"seed": seed}), folder)
        result = analyse_study(study, out, {})
        if "unlearning" in result.warnings("forgets"):
            break
    study_report(result).write(out / "report.html")
    return result, out / "report.html"


@pytest.mark.slow
@pytest.mark.parametrize("width", [1280, 375])
def test_the_verdict_comes_first_and_every_figure_fits(forgetting, visit, width):
    page = visit(forgetting[1], width)
    assert page.inner_text(".headline") == "1 of 1 trials show unlearning."
    tops = [page.locator(part).first.bounding_box()["y"] for part in (".verdict", ".finding", "figure")]
    assert tops == sorted(tops)
    assert page.evaluate("document.documentElement.scrollWidth") == width
    drawings = page.locator("figure .chart > :is(svg, canvas)")
    assert drawings.count() == page.locator("figure").count() >= 8
    assert all(100 < drawing.bounding_box()["width"] < width for drawing in drawings.all())


@pytest.mark.slow
def test_the_slider_redraws_the_maps_and_the_buttons_export(forgetting, visit):
    page = visit(forgetting[1])
    figure, pixels = (
        page.locator("#criticality-maps"),
        "document.querySelector('#criticality-maps canvas').toDataURL()",
    )
    before = page.evaluate(pixels)
    figure.locator("input").press("Home")
    page.wait_for_function(f"(before) => {pixels} !== before", arg=before)
    assert figure.locator("output").inner_text() == "Episode 100"

    for label, expected in (("SVG", b"Episode 100<"), ("PNG", b"\x89PNG"), ("CSV", b"episode_3500")):
        with page.expect_download() as download:
            figure.get_by_role("button", name=label).click()
        assert expected in download.value.path().read_bytes()

    page.goto("about:blank")
    page.go_back()
    stop = int(figure.locator("input").input_value())
    expect(figure.locator("output")).to_have_text("Episode 3,500" if stop else "Episode 100")

    page.evaluate("() => { window.print = () => {}; }")  # A headless browser has no print dialog.
    page.locator("#training").get_by_role("button", name="PDF").click()
    page.wait_for_selector("#printed", state="attached")
    [sheet] = PdfReader(io.BytesIO(page.pdf(format="A4"))).pages
    assert "Reward" in sheet.extract_text() and not sheet.images  # Text and lines, and no bitmap.
    assert "Handrail report" not in sheet.extract_text()


def test_names_stay_text_in_the_page_and_in_exports(tmp_path, visit):
    name = "=</script><img src=x onerror=alert(1)>'\""
    train(tiny_config(steps=1000), tmp_path / "run")
    run = load_run(tmp_path / "run")
    run = replace(run, name=name, probes=replace(run.probes, labels=[name]))
    report = audit_report([audit_run(run)])
    report.write(tmp_path / "report.html")
    page = visit(tmp_path / "report.html")
    assert page.inner_text("h1") == f"Audit of {name}"
    assert page.locator("img").count() == 0

    report.export_figures(tmp_path / "figures")
    stem = tmp_path / "figures" / report.figures[-1].name
    for suffix, start in ((".svg", b"<svg"), (".png", b"\x89PNG"), (".pdf", b"%PDF")):
        assert stem.with_suffix(suffix).read_bytes().startswith(start)
    assert set(pl.read_csv(stem.with_suffix(".csv"))["shows"]) == {f"'{name}"}
    assert "http" not in json.dumps(report.figures[0].spec()["data"])
