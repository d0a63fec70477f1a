"""Runs `worldgen play`, and talks to it as its page does."""

import http.client
import io
import json
import signal
import struct
import subprocess
import time
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

import numpy as np
from needs import require
from PIL import Image
from program import ROOT, TIMEOUT, TINY, command, display, summary

try:
    import websocket
except ImportError:
    websocket = None  # serving() says so

FAST = f"{TINY} --fps 1000"  # single steps wait for the frame rate too
WAYPOINT = f"--config {ROOT}/tests/data/waypoint/config.yaml --device cpu"
MATRIX_GAME = f"--config {ROOT}/tests/data/matrix_game/config.yaml --size 48x32"
PHOTO = ROOT / "tests/data/matrix_game/image.png"
WAN = f"--config {ROOT}/tests/data/wan/config.yaml"


class Picture(NamedTuple):
    serial: int
    input: int
    frame: int
    file: bytes

    @property
    def pixels(self):
        return np.asarray(Image.open(io.BytesIO(self.file)))


class Server:
    def __init__(self, process):
        self.process = process
        line = process.stdout.readline()
        assert line, process.stderr.read()
        self.ready = json.loads(line)
        self.port = self.ready["port"]
        self.sockets = []

    def request(self, target, body=None, method=None, **headers):
        """The response, with its body in `data`."""
        connection = http.client.HTTPConnection("127.0.0.1", self.port, timeout=TIMEOUT)
        headers = {name.replace("_", "-"): value for name, value in headers.items()}
        connection.request(method or ("GET" if body is None else "POST"), target, body, headers)
        response = connection.getresponse()
        response.data = response.read()
        connection.close()
        return response

    def connect(self, query="", base="", **options):
        url = f"ws://127.0.0.1:{self.port}{base}/socket{query}"
        options = {"timeout": TIMEOUT, "http_no_proxy": ["127.0.0.1"], **options}
        self.sockets.append(websocket.create_connection(url, **options))
        return self.sockets[-1]

    def join(self):
        return Player(self)

    def join_paused(self, **reset):
        """At frame 0 of a new world."""
        player = self.join()
        player.do("pause", paused=True)
        player.do("reset", **reset)
        return player

    def stop(self, number=signal.SIGINT):
        self.process.send_signal(number)
        message = self.process.communicate(timeout=TIMEOUT)[1].decode()
        assert self.process.returncode == 128 + number, message
        *self.refusals, last = message.splitlines()
        assert last == "worldgen: stopped", message
        assert all(line.startswith("warning: refused a ") for line in self.refusals), message


@contextmanager
def serving(words=FAST, *more, **options):
    """Every test also checks that the server outlives it, and stops cleanly."""
    require("websocket")
    line = command(f"play --port 0 --json --quiet {words}", *more)
    with subprocess.Popen(line, stdout=subprocess.PIPE, stderr=subprocess.PIPE, **options) as child:
        try:
            server = Server(child)
            yield server
            for socket in server.sockets:
                socket.shutdown()
            if child.returncode is None:
                server.stop()
        finally:
            child.kill()


class Player:
    def __init__(self, server):
        self.server = server
        self.socket = server.connect()
        self.hello = json.loads(self.socket.recv())
        assert self.hello["type"] == "hello", self.hello
        self.acknowledges = True
        self.pictures = []  # all that arrived
        self.timeline = []  # those of the run as it stands
        self.notices = []
        self.inputs = 0
        self.state = self.until("state")

    def send(self, kind, **fields):
        self.socket.send(json.dumps({"type": kind, **fields}))

    def receive(self):
        data = self.socket.recv()
        if isinstance(data, str):
            message = json.loads(data)
            if message["type"] == "notice":
                self.notices.append(message["text"])
            return message
        picture = Picture(*struct.unpack_from("<III", data), data[12:])
        self.pictures.append(picture)
        del self.timeline[picture.frame :]
        if picture.frame > len(self.timeline):
            self.timeline.append(picture)
        if self.acknowledges:
            self.send("shown", serial=picture.serial)
        return {"type": "picture"}

    def until(self, kind, **fields):
        deadline = time.monotonic() + TIMEOUT
        while True:
            message = self.receive()
            if message["type"] == kind and fields.items() <= message.items():
                return message
            assert message["type"] != "error" and time.monotonic() < deadline, message

    def do(self, kind, **fields):
        self.send(kind, **fields)
        self.state = self.until("state")
        return self.state

    def fails(self, kind, **fields):
        """The error of a command that is well-formed, but cannot be obeyed."""
        self.send(kind, **fields)
        text = self.until("error")["text"]
        self.state = self.until("state")
        return text

    def hold(self, action):
        self.inputs += 1
        self.send("input", id=self.inputs, action=action)

    def step(self, count=1, action=None):
        if action is not None:
            self.hold(action)
        for _ in range(count):
            self.do("step")

    def watch(self, count):
        for _ in range(count):
            self.until("picture")

    def frames(self):
        return np.stack([picture.pixels for picture in self.timeline])

    def request(self, name, body=None, **headers):
        return self.server.request(f"/{name}?key={self.hello['key']}", body, **headers)

    def download(self, name):
        response = self.request(name)
        assert response.status == 200, response.data
        Path(name).write_bytes(response.data)
        return name

    def upload(self, file):
        response = self.request("picture", file)
        assert response.status == 200, response.data
        self.state = self.until("state")


def image_file(pixels, kind="PNG"):
    file = io.BytesIO()
    Image.fromarray(pixels).save(file, kind)
    return file.getvalue()


def noise_image(height, width):
    return np.random.default_rng(0).integers(0, 256, (height, width, 3), dtype=np.uint8)


def replayed(bundle, model=TINY):
    """The pixels that the command line gives, which must also pass its own check."""
    assert summary(f"{model} -o ../replayed.npy --replay", bundle)["replay_matches"]
    return display(np.load("../replayed.npy"))
