import pytest

ALL_DRAWN = "() => [...document.querySelectorAll('figure')].every((figure) => figure.dataset.drawn)"


@pytest.fixture
def visit(browser):
    context = browser.new_context(offline=True)
    problems = []

    def open_page(path, width=1280, waits=True):
        page = context.new_page()
        page.set_viewport_size({"width": width, "height": 800})
        page.on("pageerror", problems.append)
        page.on("console", lambda message: message.type == "error" and problems.append(message.text))
        page.on("request", lambda request: request.url.startswith("http") and problems.append(request.url))
        page.goto(path.as_uri())
        if waits:
            page.wait_for_function(ALL_DRAWN, timeout=90_000)
        return page

    yield open_page
    context.close()
    assert problems == []
