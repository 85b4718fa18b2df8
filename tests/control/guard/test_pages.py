"""The guard's report, and a person taking over, in a real browser."""

import json

from playwright.sync_api import expect
from toys import Road

from handrail.ui.dashboard.hosting import Where
from handrail.ui.dashboard.takeover import serving_guard


def test_the_report_has_the_verdict_figures_and_clips(guard, browser, tmp_path):
    guard.write_report(tmp_path / "report.html")
    page, errors = browser.new_page(), []
    page.on("pageerror", lambda error: errors.append(error))
    page.goto((tmp_path / "report.html").as_uri())
    expect(page.locator(".chart svg")).to_have_count(2)
    assert (page.inner_text(".verdict .badge"), errors) == ("Helps", [])
    assert page.locator("video").count() >= 2


def logged(folder):
    return [json.loads(line) for line in (folder / "takeovers.jsonl").read_text().splitlines()]


def test_a_person_acts_by_key_and_button_and_hands_back(saved, browser):
    with serving_guard(saved, Where(port=0), None, 60, False) as address:
        page = browser.new_page()
        page.goto(address)
        expect(page.locator("#headline")).to_have_text("Your turn", timeout=30_000)
        assert "chance of failing" in page.inner_text("#reason")
        assert page.get_attribute("#picture", "src").startswith("data:image/jpeg")
        page.keyboard.press("1")
        expect(page.locator("#tally")).to_contain_text("your actions: 1")
        page.keyboard.press("t")  # That action may have ended the episode.
        page.get_by_role("button", name="Action 0").first.click()
        expect(page.locator("#tally")).to_contain_text("your actions: 2")
        stale = page.request.post(address.replace("/?", "/answer?"), data={"turn": 0, "choice": 1})
        stranger = page.request.post(address.split("?")[0] + "answer", data={"turn": 0, "choice": 1})
        assert (stale.status, stranger.status) == (409, 403)
        page.evaluate("() => { turn = 0; buttons[0].disabled = false; buttons[0].click(); }")  # A late answer.
        expect(page.locator("#refusal")).to_have_text("Refused: that step has already been taken.")
        before = page.inner_text("#tally")
        page.get_by_role("button", name="Hand back").click()
        expect(page.locator("#tally")).not_to_have_text(before)
    decisions = [each for each in logged(saved) if each["kind"] == "decision"]
    assert [each["action"] for each in decisions] == [1, 0]
    episode, env = next(each for each in logged(saved) if each["kind"] == "episode"), Road()
    seen = [env.reset(seed=episode["seed"])[0], *(env.step(action)[0] for action in episode["actions"])]
    assert seen[decisions[0]["step"] - 1].tolist() == decisions[0]["observation"]


def test_when_nobody_answers_the_fallback_acts(saved, browser):
    with serving_guard(saved, Where(port=0), None, 0.2, False) as address:
        page = browser.new_page()
        page.goto(address)
        assert "If nobody answers in 0.2 seconds, the fallback acts" in page.inner_text("main")
        page.wait_for_function("/failures: [01] of ([6-9]|\\d\\d)/.test(document.body.innerText)", timeout=60_000)
    assert not (saved / "takeovers.jsonl").exists()
