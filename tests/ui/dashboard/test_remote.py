"""The dashboard from afar: through a real proxy, at another address, in a notebook, and by webhook."""

import json
import queue
import socket
import subprocess
import threading
import time
from http.server import BaseHTTPRequestHandler, HTTPServer

import numpy as np
import pytest
from dashboards import Client, address_of, write_run
from playwright.sync_api import expect
from programs import program
from stable_baselines3.common.logger import configure

import handrail

NGINX = """
daemon off; master_process off; pid nginx.pid; error_log stderr; events {{}}
http {{
  access_log off;
  client_body_temp_path t; proxy_temp_path t; fastcgi_temp_path t; uwsgi_temp_path t; scgi_temp_path t;
  server {{
    listen 127.0.0.1:{outer};
    location /user/me/ {{
      proxy_pass http://127.0.0.1:{inner}/; proxy_set_header Authorization "Basic the-hub"; {more}
    }}
  }}
}}"""
expect.set_options(timeout=90_000)


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def wait_for_port(port):
    for _ in range(600):
        with socket.socket() as probe:
            if not probe.connect_ex(("127.0.0.1", port)):
                return
        time.sleep(0.05)
    pytest.fail("nginx did not start")


@pytest.fixture
def runs(tmp_path):
    write_run(tmp_path / "runs/wild", np.full(200, 5))
    return tmp_path / "runs"


@pytest.mark.slow
@pytest.mark.parametrize("more", ["", "proxy_set_header Host $http_host;"], ids=["own name", "public name"])
def test_behind_nginx_under_a_prefix(browser, runs, tmp_path, more):
    origin = f"http://hub.localhost:{(outer := free_port())}"  # Browsers keep such a name on loopback.
    with handrail.dashboard(runs, port=(inner := free_port()), public_url=f"{origin}/user/me/") as shown:
        (tmp_path / "nginx.conf").write_text(NGINX.format(outer=outer, inner=inner, more=more))
        with subprocess.Popen([program("nginx"), "-p", tmp_path, "-c", "nginx.conf", "-e", "stderr"]) as nginx:
            try:
                wait_for_port(outer)
                page = browser.new_page()
                assert page.goto(f"{origin}/user/me/").status == 403
                page.goto(shown.url)
                page.get_by_role("link", name="wild").click()
                expect(page.locator(".chart svg")).to_be_visible()
                order = 'ask(\'interventions\', {method: \'POST\', body: \'{"run": "wild", "orders": "stop"}\'})'
                assert "this one has finished" in page.evaluate(f"{order}.then((answer) => answer.text())")
                page.close()
            finally:
                nginx.terminate()
        direct = Client(f"http://127.0.0.1:{inner}/?{shown.url.partition('?')[2]}")
        for wrong in ({"Host": "other.localhost"}, {"Origin": "http://hub.localhost:1"}):
            status, reason = direct.request("/view", **wrong)
            assert status == 403 and "--public-url" in reason


def test_a_public_address_must_be_whole(runs, refusal):
    assert "takes an address such as https://" in refusal("dashboard", runs, "--port", 0, "--public-url", "hub.example")


@pytest.mark.slow
def test_in_a_notebook_it_is_a_frame(browser, runs, tmp_path):
    with handrail.dashboard(runs, port=0) as shown:
        (notebook := tmp_path / "notebook.html").write_text(shown._repr_html_())
        page = browser.new_page()
        page.goto(notebook.as_uri())
        expect(page.frame_locator("iframe").get_by_role("heading")).to_have_text("1 of 1 needs attention")
        page.close()
    with pytest.raises(ConnectionRefusedError):
        Client(shown.url).request("/view")


@pytest.mark.slow
def test_at_another_loopback_address_a_log_that_grows_is_told_to_a_webhook(start, tmp_path):
    notices = queue.Queue()

    class Hook(BaseHTTPRequestHandler):
        def do_POST(self):
            notices.put(json.loads(self.rfile.read(int(self.headers["Content-Length"]))))
            self.send_response(204)
            self.end_headers()

    logger = configure(str(tmp_path / "ppo"), ["csv"])

    def log(steps, loss):
        for step in steps:
            logger.record("time/total_timesteps", step)
            logger.record("rollout/ep_rew_mean", 4.0)
            logger.record("train/value_loss", loss)
            logger.dump(step)

    log(range(1000, 31_000, 1000), 0.1)
    with HTTPServer(("127.0.0.1", 0), Hook) as hook:
        threading.Thread(target=hook.serve_forever, daemon=True).start()
        options = "--host", "127.0.0.2", "--port", 0, "--notify", f"http://127.0.0.1:{hook.server_port}/"
        client = Client(address_of(start("dashboard", tmp_path, *options)))
        assert client.host == "127.0.0.2" and client.request("/view", Authorization="")[0] == 403
        client.view(lambda text: "at step 30,000" in text, run="ppo")
        log([31_000], float("inf"))
        notice = notices.get(timeout=60)
        hook.shutdown()
    logger.close()
    assert (notice["run"], notice["kind"], notice["step"]) == ("ppo", "divergence", 31_000)
    assert "Growing log" in client.view(lambda text: "at step 31,000" in text, run="ppo")["html"]
