"""The report of several real runs: its list, on a phone, in the dark, on paper and in Firefox."""

import base64
import io

import pytest
from pypdf import PdfReader
from selenium.webdriver import Keys
from selenium.webdriver.common.by import By

import handrail
from handrail.ui.report.audit import audit_report
from handrail.ui.report.series import assign_styles

pytestmark = pytest.mark.slow
TROUBLED = "dqn/CartPole-v1_1"


@pytest.fixture(scope="module")
def zoo(shared_data, tmp_path_factory):
    audit = handrail.audit(shared_data / "real-runs" / "sb3-zoo")
    audit.write_report(path := tmp_path_factory.mktemp("report") / "zoo.html")
    return path


def text_of(pdf):
    return " ".join(page.extract_text() for page in PdfReader(io.BytesIO(pdf)).pages)


@pytest.mark.parametrize("width", [390, 1280])
def test_the_troubled_run_is_on_the_first_screen_and_nothing_is_cut_off(zoo, visit, width):
    page = visit(zoo, width, waits=False)
    first = page.locator("#runs tbody tr").first
    assert first.inner_text().startswith(TROUBLED) and "Evaluation reward fell" in first.inner_text()
    assert first.locator("a").bounding_box()["y"] < 780
    page.evaluate("document.querySelectorAll('details').forEach((each) => (each.open = true))")
    edges = page.locator("td").evaluate_all("cells => cells.map((cell) => cell.getBoundingClientRect().right)")
    assert max(edges) < width

    page.get_by_label("Only those with a warning").press("Space")
    assert page.locator("#runs tbody tr:visible").count() == 1
    first.locator("a").press("Enter")
    page.locator("#section-2 figure[data-drawn]").first.wait_for()
    page.locator("#section-2").get_by_role("link", name="Back to the list").press("Enter")
    assert 0 <= first.bounding_box()["y"] < 800


def test_printed_at_once_it_has_every_figure_and_every_column(zoo, visit):
    page = visit(zoo, waits=False)
    page.emulate_media(color_scheme="dark")
    printed, figures = text_of(page.pdf(format="A4")), page.locator("figure").count()
    assert "Final reward" in printed and "49,892" in printed and "not drawn" not in printed
    assert printed.count("Step\n") + printed.count("Step ") >= figures > 8
    page.wait_for_function("() => !document.querySelector('.part')")  # And the screen gets its own again.


def test_in_firefox_it_is_dark_and_prints_its_figures(zoo, firefox):
    firefox.get(zoo.as_uri())
    firefox.execute_script("window.print = () => document.body.classList.add('ready')")  # In place of the dialog.
    firefox.find_element(By.TAG_NAME, "body").send_keys(Keys.CONTROL, "p")
    firefox.find_element(By.CLASS_NAME, "ready")
    printed = text_of(base64.b64decode(firefox.print_page()))
    assert "not drawn" not in printed and "49,892" in printed and "Reward" in printed
    assert firefox.find_element(By.TAG_NAME, "body").value_of_css_property("background-color") == "rgb(17, 21, 28)"
    firefox.find_element(By.XPATH, "//button[.='Steps']").click()
    cells = firefox.find_elements(By.CSS_SELECTOR, "#runs [data-label=Steps]")
    steps = [int(cell.text.replace(",", "")) for cell in cells]
    assert steps == sorted(steps) and len(set(steps)) > 3


def test_a_series_looks_the_same_everywhere_and_unlike_its_neighbours():
    figures = [[f"run {number % 25}" for number in range(first, first + 8)] for first in range(0, 40, 3)]
    styles = assign_styles(figures)
    assert all(len({styles[name] for name in names}) == len(names) for names in figures)


def test_runs_that_name_no_task_are_not_ranked_among_several_tasks(shared_data):
    report = audit_report(list(handrail.audit(shared_data / "real-runs").runs))
    rankings = [table.title for table in report.sections[0].tables if table.title.startswith("Ranked")]
    assert rankings == ["Ranked by final training reward, in CartPole-v1"]
