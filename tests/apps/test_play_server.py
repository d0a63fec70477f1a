"""Who gets into `worldgen play`, its limits, and clients that misbehave."""

import json
import signal
import socket
import struct
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest
from program import DEVICE, PROGRAM, ROOT, SANITIZED, TIMEOUT, TINY, command, cpu_only, refused
from server import FAST, WAYPOINT, image_file, noise_image, serving, websocket


def listening_addresses(port):
    rows = [line.split() for line in Path("/proc/net/tcp").read_text().splitlines()[1:]]
    found = [row[1] for row in rows if row[3] == "0A" and row[1].endswith(f":{port:04X}")]
    return [socket.inet_ntoa(struct.pack("<I", int(entry[:8], 16))) for entry in found]


def handshake_status(server, query="", **options):
    try:
        return server.connect(query, **options).status
    except websocket.WebSocketBadStatusException as refusal:
        return refusal.status_code


def join_once_free(server):
    deadline = time.monotonic() + TIMEOUT
    while json.loads(server.connect().recv())["type"] == "full":
        server.sockets.pop().shutdown()
        assert time.monotonic() < deadline
        time.sleep(0.05)


@pytest.fixture
def port():
    """Bound but not listening: a server may take it, and the system gives it to nobody else."""
    with socket.socket() as holder:
        holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        holder.bind(("127.0.0.1", 0))
        yield holder.getsockname()[1]


def test_by_default_only_this_machines_own_page_gets_in():
    with serving() as server:
        assert listening_addresses(server.port) == ["127.0.0.1"]
        assert server.ready["url"] == f"http://127.0.0.1:{server.port}/"
        for host in ("localhost:9000", "LOCALHOST", "127.0.0.1:1", "[::1]:9000"):  # as by a tunnel
            assert server.request("/", Host=host, Origin=f"http://{host}").status == 200
        for host in ("other.test", "localhost.other.test", "127.0.0.1.other.test", "192.0.2.1", ""):
            assert server.request("/", Host=host).status == 403
            assert not host or handshake_status(server, host=host, suppress_origin=True) == 403
        player = server.join_paused()
        for origin in ("http://other.test", "null", "http://127.0.0.1:1", "http://127.0.0.1"):
            assert handshake_status(server, origin=origin) == 403
            assert player.request("picture", b"", Origin=origin).status == 403


@pytest.mark.parametrize(
    "words", ["--host 0.0.0.0", "--host 0.0.0.0 --allow-host GPU.test", "--allow-host gpu.test"]
)
def test_any_wider_reach_needs_the_printed_token(words):
    with serving(f"{FAST} {words}") as server:
        token = server.ready["token"]
        assert len(token) == 32 and server.ready["url"].endswith(f"/?token={token}")
        for query in ("", "?token=", f"?token={token[:-1]}", f"?token={token[::-1]}"):
            for path in ("/", "/bundle.zip", "/video.mp4", "/picture"):
                assert server.request(path + query).status == 403
            assert handshake_status(server, query) == 403
        assert handshake_status(server, f"?token={token}") == 101
        for host, status in {
            "gpu.test:80": 200 if "--allow-host" in words else 403,
            "192.0.2.1": 200 if "0.0.0.0" in words else 403,
            "other.test": 403,
        }.items():
            assert server.request(f"/?a=b&token={token}", Host=host).status == status


def test_routes():
    with serving() as server:
        page = server.request("/")
        assert "default-src 'none'" in page.headers["Content-Security-Policy"]
        assert b"<canvas" in page.data and b"://" not in page.data
        assert server.request("/../config.yaml").status == 404
        assert server.request("/", b"text").status == 405
        assert server.request("/socket").status == 400
        assert server.request("/", Cookie="x" * 40_000).status == 431
        server.join()
        for query in ("", "?key=" + "0" * 32):
            assert server.request("/bundle.zip" + query).status == 404
        with socket.create_connection(("127.0.0.1", server.port), TIMEOUT) as raw:
            raw.sendall(b"\x16\x03\x01 not HTTP\r\n\r\n")
            assert raw.recv(100).startswith(b"HTTP/1.1 400")


def test_a_full_server_says_so_until_a_seat_is_free():
    with serving(f"{FAST} --players 2") as server:
        first, second = server.join(), server.join()
        late = server.connect()
        assert json.loads(late.recv()) == {
            "type": "full",
            "text": "The server is full: it takes 2 players.",
        }
        assert late.recv() == ""
        first.socket.shutdown()  # without a closing handshake
        join_once_free(server)
        assert first.request("bundle.zip").status == 404
        second.watch(100)


@pytest.mark.skipif(not SANITIZED, reason="takes 30 s; in --release only")
@cpu_only("it is in the sanitizers' stages")
def test_a_silent_client_loses_its_seat():
    with serving(f"{TINY} --players 1") as server:
        server.join()
        join_once_free(server)


def test_a_client_that_stops_showing_pictures_holds_up_only_itself():
    with serving(f"{FAST} --steps 1") as server:
        slow, quick = server.join_paused(), server.join()
        slow.acknowledges = False
        slow.do("pause", paused=False)
        for _ in range(200):
            quick.watch(1)
            slow.hold("1")  # so that it is not taken for vanished, however long this lasts
        slow.until("status", held_back=True)
        slow.do("pause", paused=True)
        assert slow.state["frame"] == len(slow.timeline) <= 66

        slow.acknowledges = True
        slow.send("shown", serial=slow.pictures[-1].serial)
        slow.do("pause", paused=False)
        slow.watch(100)
        assert [picture.frame for picture in slow.timeline] == [*range(1, len(slow.timeline) + 1)]


def test_a_client_that_asks_and_never_reads_is_dropped():
    with serving() as server:
        deaf, other = server.join_paused(), server.join()
        with pytest.raises((ConnectionError, websocket.WebSocketConnectionClosedException)):
            for _ in range(1000):
                other.watch(1)
                for _ in range(1000):
                    deaf.send("x" * 100)
        other.watch(100)


def test_commands_do_not_pile_up():
    with serving(f"{TINY} --fps 0.01") as server:
        player = server.join_paused()
        for _ in range(70):
            player.send("step")
        assert "64 commands are waiting" in player.until("error")["text"]


def test_bad_messages_are_explained_and_change_nothing():
    with serving() as server:
        player = server.join_paused(seed=7)
        before = player.state
        for message, words in {
            "": "JSON",
            "{": "JSON",
            "[" * 2000: "64",
            "[]": "expected",
            "{}": "type",
            '{"type": "jump"}': "'jump'",
            '{"type": "input", "id": 1, "action": 4}': "0 to 3",
            '{"type": "input", "id": -1, "action": 1}': "id",
            '{"type": "shown", "serial": 4000000000}': "not on its way",
            '{"type": "reset", "seed": "18446744073709551616"}': "seed",
            '{"type": "pause", "paused": "maybe"}': "paused",
            '{"type": "sampling", "steps": 17, "cfg": 1, "commit": "clean"}': "1 to 16",
            '{"type": "sampling", "steps": 2, "cfg": "nan", "commit": "clean"}': "cfg",
        }.items():
            player.socket.send(message)
            assert words in player.until("error")["text"]
        player.socket.send_binary(b"\xff\x00")
        assert "JSON" in player.until("error")["text"]
        assert player.do("pause", paused=True) == before

        player.socket.send(" " * 4097)
        while (frame := player.socket.recv_frame()).opcode != websocket.ABNF.OPCODE_CLOSE:
            pass
        assert frame.data[:2] == struct.pack(">H", 1009)  # too big


def test_bad_uploads_are_explained_and_change_nothing():
    good = image_file(noise_image(20, 20))
    with serving() as server:
        player = server.join_paused()
        player.step(2)
        for file, status, words in [
            (b"", 400, "PNG or JPEG"),
            (b"<svg/>", 400, "PNG or JPEG"),
            (good[:-20], 400, "cut off"),
            (image_file(np.zeros((6000, 6000), np.uint8)), 400, "6000x6000"),
            (good + bytes(16 << 20), 413, "16 MiB"),
        ]:
            response = player.request("picture", file)
            assert response.status == status and words in response.data.decode()
        assert player.request("picture", b"", Content_Length=str(2**60)).status == 413
        assert player.request("picture", iter([good])).status == 411
        assert player.do("step")["frame"] == 3
        player.upload(good.ljust(16 << 20, b"\0"))
        assert player.state["picture"]


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_tells_the_players_and_frees_the_port(number, port):
    with serving(f"{FAST} --port {port}") as server:
        player = server.join()
        player.watch(5)
        player.acknowledges = False
        with socket.create_connection(("127.0.0.1", server.port)):  # one that says nothing
            server.stop(number)
        assert player.until("stopped")["text"] == "The server was stopped."
    with serving(f"{FAST} --port {port}") as again:
        assert again.port == port
        assert "--port" in refused(f"play {TINY} --port {port}")


def test_the_address_is_all_that_goes_to_standard_output():
    with subprocess.Popen(command(f"play {TINY} --port 0"), stdout=subprocess.PIPE) as process:
        line = process.stdout.readline()
        process.terminate()
        assert line.startswith(b"http://127.0.0.1:") and process.stdout.read() == b""


@pytest.mark.parametrize(
    ("words", "expected"),
    [
        (f"{TINY} --port 65536", "0 to 65535"),
        (f"{TINY} --host gpu", "IP address"),
        (f"{TINY} --allow-host http://gpu:80", "without a scheme"),
        (f"{TINY} --players 0", "--players"),
        (f"{TINY} --frames 3", "unknown option"),
        (f"{TINY} --prompt ../model/actions.txt", "not an image"),
        (f"{WAYPOINT} --steps 2", "scheduler_sigmas"),
    ],
)
def test_bad_options(words, expected):
    assert expected in refused(f"play --port 0 {words}")


def test_the_load_client_serves_a_hundred():
    words = f"--clients 100 --seconds 2 --warm-up 2 --json {TINY} --steps 1 --device {DEVICE}"
    line = [sys.executable, ROOT / "samples/play_load.py", "--program", PROGRAM, *words.split()]
    report = json.loads(subprocess.check_output(line, timeout=TIMEOUT))
    assert (report["clients"], report["problems"]) == (100, [])
    assert report["inputs"] > 0 and len(report["memory_mib"]) == 7
