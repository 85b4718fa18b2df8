"""Real Chromium, a real server and a real training, each in its own process."""

import re
from urllib.parse import urlsplit

import pytest
from builders import TINY_RUN, as_flags
from dashboards import address_of
from playwright.sync_api import expect

from handrail.io.runs.journal import applied, read_journal

NAME, REASON = "<img src=x onerror=alert(1)> & co", "<script>alert(2)</script>"
expect.set_options(timeout=90_000)


@pytest.mark.slow
def test_from_a_finding_to_its_remedy_and_through_a_restart(browser, start, tmp_path, handrail_cli, refusal):
    run, settings = tmp_path / NAME, {**TINY_RUN, "checkpoint_every": 1000, "steps": 10**8}
    training = start("train", "--world", "cliff-maze", "--out", run, *as_flags(settings))
    address = address_of(server := start("watch", tmp_path, "--port", 0))
    page, problems, asked = browser.new_page(), [], []
    page.set_default_timeout(90_000)
    page.on("pageerror", problems.append)
    page.on(
        "dialog",
        lambda dialog: ((asked if dialog.type == "confirm" else problems).append(dialog.message), dialog.accept()),
    )
    origin = address.partition("/?")[0]
    page.on("request", lambda request: origin in request.url or request.url[:5] == "data:" or problems.append(request))
    page.goto(address)
    answer, chart = page.get_by_role("status"), page.locator(".chart")

    # By keyboard alone: into the run, and a learning rate that wrecks it.
    expect(page.get_by_role("link", name=NAME)).to_be_visible()
    while page.evaluate("document.activeElement.textContent") != NAME:
        page.keyboard.press("Tab")
    page.keyboard.press("Enter")
    expect(page.get_by_role("heading", name=NAME)).to_be_focused()
    expect(chart.locator("svg")).to_be_visible()
    page.get_by_role("button", name="Stop").focus()
    for key in ("Tab", "l", "Tab", "1", "Tab"):
        page.keyboard.press(key)
    page.keyboard.type(REASON)
    expect(chart).to_have_attribute("aria-label", re.compile("Charts of steps"))
    expect(chart).not_to_have_attribute("aria-label", chart.get_attribute("aria-label"))  # It has updated,
    expect(page.get_by_label("Why")).to_be_focused()  # and lost neither the focus nor the typing.
    page.keyboard.press("Enter")
    expect(answer).to_have_text("Learning rate from 0.001 to 1.")
    expect(page.get_by_label("Why")).to_have_value("")
    expect(page.locator("#journal")).to_contain_text(f"by the dashboard: {REASON}")
    expect(chart.locator(".mark-rule.role-mark line[stroke-dasharray]").first).to_be_attached()

    # The page stands still under a pressed button, which would otherwise slip away before the click.
    page.get_by_role("button", name="Show all").focus()
    page.keyboard.down("Space")
    held = page.locator("#top").text_content()
    steps = set()
    while len(steps) < 3 and training.poll() is None:
        with page.expect_response(re.compile(r"/view\?")) as update:
            pass
        steps.add(re.search(r"at step ([\d,]+)", update.value.json()["html"])[1])
    assert page.locator("#top").text_content() == held
    page.keyboard.up("Space")
    expect(page.locator("#top")).not_to_have_text(held)

    page.get_by_label("Why").fill("It blew up.")
    page.get_by_role("button", name="Apply: rollback").first.dblclick(delay=150)
    expect(answer).to_contain_text("Rolled back")
    wrecked, cured = applied(read_journal(run))
    assert asked == [f"Roll back to step {cured.changed('step').new}?"]
    assert (wrecked.why, cured.changed("learning-rate").new) == (REASON, 0.0003)
    assert cured.why.startswith("bad-updates: ") and cured.why.endswith(" It blew up.")
    assert (run / cured.abandoned / "episodes.csv").exists()
    expect(page.locator(".effect").first).to_contain_text(re.compile(r"After.*\[.+\]", re.DOTALL))

    expect(page.locator(".effect h3").first).to_contain_text(f"Step {cured.changed('step').new:,}:")

    chart.scroll_into_view_if_needed()
    # Found and measured in one call, since a live chart may be drawn afresh between two.
    panel = "() => document.querySelector('.chart .role-scope .background')?.getBoundingClientRect().toJSON()"
    box = page.wait_for_function(panel).json_value()
    page.mouse.move(box["x"] + box["width"] * 0.2, box["y"] + 20)
    page.mouse.down()
    page.mouse.move(box["x"] + box["width"] * 0.6, box["y"] + 20, steps=4)
    page.mouse.up()
    expect(page.get_by_label("From step")).not_to_have_value("")
    last = page.get_by_label("To", exact=True).last.input_value()
    is_zoomed = f"() => Number(document.querySelector('.chart').ariaLabel.split(' ').at(-1)) <= {last}"
    page.wait_for_function(is_zoomed)

    # Training does not notice the dashboard's death, and the page picks up where it was.
    server.kill()
    expect(page.get_by_role("alert")).to_contain_text("not answering")
    assert handrail_cli("intervene", run, "pause", "--why", "lunch")[1].endswith("Paused.\n")
    assert "already paused" in refusal("intervene", run, "pause")
    server = start("watch", tmp_path, "--port", port := urlsplit(address).port)
    expect(page.get_by_role("button", name="Resume")).to_be_visible()
    assert page.evaluate(is_zoomed)
    page.wait_for_function("() => document.querySelector('.now-clip video')?.currentTime > 0")
    page.get_by_role("combobox", name="Change").select_option("learning-rate")
    page.locator("[name=amount]").fill("50%")
    page.get_by_role("button", name="Resume").click()
    expect(answer).to_contain_text("Learning rate from 0.0003 to 0.00015; resumed.")
    expect(page.locator(".effect", has_text="Rolled back")).to_be_visible()

    page.get_by_role("button", name="Stop").click()
    assert training.wait(60) == 0
    expect(page.locator("#top")).to_contain_text("Stopped")
    server.kill()
    server.wait()
    start("watch", tmp_path, "--port", port, token="another-token-entirely")
    expect(page.get_by_role("alert")).to_contain_text("new token")
    assert not problems and not page.locator("img").count()
