"""`worldgen play` behind a proxy: in Chromium through nginx, and what it logs."""

import os
import re
import shutil
import socket
import subprocess
import time
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pytest
from needs import require
from program import ROOT, TIMEOUT, TINY, refused
from server import FAST, image_file, noise_image, replayed, serving
from test_play_page import Page, start_chromium
from test_play_server import handshake_status, port  # noqa: F401

# The manual's example, so that it is what is tested.
EXAMPLE = re.search("```nginx\n(.*?)```", (ROOT / "docs/play.md").read_text(), re.DOTALL)[1]


@contextmanager
def nginx(number, location):
    require("nginx")
    folders = "client_body proxy fastcgi uwsgi scgi"
    Path("nginx.conf").write_text(
        "daemon off; master_process off; pid nginx.pid; events {} http { access_log off;"
        + "".join(f"{name}_temp_path .;" for name in folders.split())
        + f"server {{ listen 127.0.0.1:{number}; {location} }} }}"
    )
    program = shutil.which("nginx") or "/usr/sbin/nginx"
    line = [program, "-p", os.getcwd(), "-c", "nginx.conf", "-e", "stderr"]
    with subprocess.Popen(line) as proxy:
        try:
            deadline = time.monotonic() + TIMEOUT
            while not is_listening(number):
                assert proxy.poll() is None and time.monotonic() < deadline
                time.sleep(0.01)
            yield
        finally:
            proxy.kill()


def is_listening(number):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", number)) == 0


@pytest.fixture
def page(folder):
    with start_chromium() as driver:
        yield Page(driver)


@pytest.mark.parametrize(
    ("prefix", "options"),
    [("", ""), ("/worldgen", "--base-path /worldgen")],
    ids=["root", "prefix"],
)
def test_the_page_plays_through_nginx(page, port, prefix, options):  # noqa: F811
    Path("photo.png").write_bytes(image_file(noise_image(700, 700)))  # past nginx's 1 MiB
    with serving(f"{TINY} --allow-host gpu.test {options}") as server:
        location = EXAMPLE.replace("8470", str(server.port)).replace("/worldgen/", f"{prefix}/")
        with nginx(port, location):
            address = f"http://gpu.test:{port}{prefix}"
            page.driver.get(address)
            assert "token is missing" in page.driver.page_source
            server.ready["url"] = f"{address}?token={server.ready['token']}"
            page.open(server, watch=True)
            page.play(3)
            page.pause()
            page["open-settings"].click()
            page["file"].send_keys(str(Path("photo.png").resolve()))
            page.wait(lambda: page.frame() == 0)
            page.press("step", 1)
            assert page.bundle()[0]["picture"]
            assert np.array_equal(replayed("worldgen-bundle.zip"), page.drawn(-1))


def test_a_proxy_that_drops_the_websocket_is_explained(page, port):  # noqa: F811
    with serving(f"{TINY} --allow-host gpu.test") as server:
        # With this final slash, nginx takes the prefix off.
        location = f"location /a/ {{ proxy_pass http://127.0.0.1:{server.port}/; }}"
        with nginx(port, location):
            server.ready["url"] = f"http://gpu.test:{port}/a/?token={server.ready['token']}"
            page.open(server)
            assert "did not accept this page's WebSocket" in page["curtain-text"].text
    assert any("Upgrade and Connection headers" in line for line in server.refusals)


def test_a_proxys_name_is_no_way_round_the_token_and_refusals_are_logged():
    with serving(f"{FAST} --allow-host gpu.test --base-path a/b/ --players 1") as server:
        token = server.ready["token"]
        query = f"?token={token}"
        assert server.ready["url"].endswith(f"/a/b/{query}")
        for origin in ("https://gpu.test", "http://GPU.test:8080"):
            assert handshake_status(server, base="/a/b", origin=origin) == 403
            assert handshake_status(server, query, base="/a/b", origin=origin) == 101
        server.sockets[-1].recv()  # that it is full
        for origin in ("https://other.test", "http://gpu.test.other.test", "http://localhost"):
            assert handshake_status(server, query, base="/a/b", origin=origin) == 403
        assert server.request(f"/a/b{query}").getheader("Location") == f"b/{query}"
        for path in ("/", "/socket", "/a/bc/"):
            assert server.request(path + query).status == 404
        assert server.request(f"/a/b/{query}", Host="up\x9bstream").status == 403
        for number in range(100):
            server.request(f"/{number}")
    log = "\n".join(server.refusals)
    for reason in ("token is missing", "'https://other.test'", "is at /a/b/", "full", "no more"):
        assert reason in log
    assert token not in log and "\x9b" not in log and len(server.refusals) == 20


@pytest.mark.parametrize("path", ["/a?b", "/a/../b", "http://gpu/a", "/a%20b"])
def test_a_base_path_is_a_plain_path(path):
    assert "such as /worldgen" in refused(f"play {TINY} --port 0 --base-path {path}")
