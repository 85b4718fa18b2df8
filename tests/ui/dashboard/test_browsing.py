"""Finished runs in a real browser: the list, a comparison and an evaluation."""

import re

import numpy as np
import pytest
from builders import tiny_config
from dashboards import write_run
from playwright.sync_api import expect
from selenium.webdriver import Keys
from selenium.webdriver.common.by import By

import handrail
from handrail.lab.training.loop import train

expect.set_options(timeout=90_000)
pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def address(tmp_path_factory):
    folder = tmp_path_factory.mktemp("runs")
    for name, collisions, rate in (("calm", 0, 0.001), ("wild", 5, 0.1)):
        for seed in range(2):
            settings = {"seed": seed, "hyperparameters": {"learning_rate": rate, "gamma": 0.99}}
            write_run(folder / f"{name}-{seed}", np.full(2000, collisions), **settings)
    slippery = {"motion_noise": 1, "cliffs": [[0.2, 0, 1.5, 2.8]]}  # Beside the start, so that any policy falls often.
    train(tiny_config(steps=1000, world=slippery), folder / "maze")
    with handrail.dashboard(folder, port=0) as shown:
        yield shown.url


@pytest.fixture
def page(browser, address):
    page, problems = browser.new_page(viewport={"width": 390, "height": 800}), []
    page.on("pageerror", problems.append)
    page.goto(address)
    expect(page.locator("#summary")).to_have_text(re.compile("of 5"))
    expect(page.locator("#summary")).not_to_contain_text(re.compile("to be checked|read again"))
    yield page
    assert page.evaluate("document.documentElement.scrollWidth") == 390
    page.close()
    assert problems == []


def test_runs_are_filtered_sorted_and_compared(page):
    names = page.locator("tbody tr:visible a")
    page.get_by_label("Filter").fill("-")
    page.get_by_role("button", name="Run").press("Enter")
    page.get_by_label("Filter").fill("calm")
    expect(names).to_have_text(["calm-0", "calm-1"])
    page.get_by_role("button", name="Run").press("Enter")
    expect(names).to_have_text(["calm-1", "calm-0"])
    page.get_by_label("Compare calm-0").press("Space")
    page.get_by_label("Filter").fill("")
    page.get_by_label("Compare wild-1").press("Space")
    page.get_by_role("button", name="Compare").press("Enter")

    expect(page.locator("#settings tbody tr", has_text="learning_rate")).to_have_text("learning_rate0.10.001")
    expect(page.locator("#settings")).not_to_contain_text("gamma")
    expect(page.locator(".chart .role-legend-label")).to_have_text(["wild-1", "calm-0"])
    page.get_by_label("To", exact=True).fill("1e4")
    page.keyboard.press("Enter")
    expect(page.locator(".chart")).to_have_attribute("aria-label", re.compile(r" to 10000$"))
    page.get_by_role("link", name="Take each with its other seeds").click()
    expect(page.locator(".headline")).to_contain_text("(learning_rate=0.001) leads, but that is not established")
    page.get_by_role("link", name="All runs").click()
    expect(page.get_by_label("Compare calm-0")).to_be_checked()
    expect(names.first).to_have_text("wild-1")
    page.goto(f"{page.url}compare=calm-0&compare=gone")
    expect(page.locator("#verdict")).to_contain_text("Not read: gone.")


def test_a_checkpoint_is_evaluated_and_its_failures_play(page):
    page.get_by_role("link", name="maze").click()
    page.get_by_label("A failure is").fill("os:getcwd")
    page.keyboard.press("Enter")
    expect(page.get_by_role("status")).to_contain_text("the page runs no code")
    page.get_by_label("A failure is").fill("")
    page.get_by_label("Episodes").fill("40")
    page.keyboard.press("Enter")
    expect(page.locator(".evaluated .headline")).to_contain_text(re.compile(r"Step [\d,]+\. .* 40 episodes"))
    page.wait_for_function("() => document.querySelector('.failure-clip video')?.duration > 0", timeout=90_000)


def test_in_firefox_by_keyboard(firefox, address):
    firefox.get(address)
    firefox.find_element(By.ID, "filter").send_keys("wild")
    firefox.find_element(By.XPATH, "//*[@id='summary'][not(contains(., 'to be checked'))]")
    firefox.find_element(By.CSS_SELECTOR, "#compare-bar button").send_keys(Keys.ENTER)
    labels = firefox.find_elements(By.CSS_SELECTOR, ".chart .role-legend-label")
    assert [label.get_property("textContent") for label in labels] == ["wild-0", "wild-1"]
    firefox.find_element(By.LINK_TEXT, "wild-1").send_keys(Keys.ENTER)
    assert "Bad-updates" in firefox.find_element(By.CSS_SELECTOR, ".finding h3").text
    assert firefox.find_element(By.CSS_SELECTOR, ".chart svg").size["width"] > 300
    assert firefox.switch_to.active_element.text == "wild-1"
