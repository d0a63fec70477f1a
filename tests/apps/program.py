"""Runs the real program. WORLDGEN is its path, and WORLDGEN_DEVICE is cpu (default) or cuda."""

import json
import os
import resource
import subprocess
import sys
import time
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pytest

ROOT = Path(__file__).resolve().parents[2]
GOLDEN = ROOT / "tests/data/golden"
PROGRAM = str(Path(os.environ.get("WORLDGEN", ROOT / "build/worldgen")).resolve())
DEVICE = os.environ.get("WORLDGEN_DEVICE", "cpu")
TINY = "--config ../model/config.yaml"  # 12x12x3, 4 actions, window 4
SANITIZED = "WORLDGEN_SANITIZED" in os.environ
TIMEOUT = 3000 if SANITIZED else 300  # seconds; only a hang should reach it

needs_ffmpeg = pytest.mark.usefixtures("ffmpeg")
runs_pong = pytest.mark.skipif(SANITIZED, reason="takes minutes there")


def cpu_only(reason):
    """tests/gpu.sh accepts this skip. Put it below any other, whose reason it then replaces."""
    return pytest.mark.skipif(DEVICE != "cpu", reason=f"CPU only: {reason}")


def command(words, *more):
    """`words` is split at spaces; `more` is passed as it is."""
    line = [PROGRAM, *words.split(), *map(str, more)]
    needs_device = "--device" not in line and line[1:2] != ["convert"]
    return [*line, "--device", DEVICE] if needs_device else line


def run(words, *more, status=0, **options):
    result = subprocess.run(
        command(words, *more), capture_output=True, timeout=TIMEOUT, check=False, **options
    )
    result.stderr = result.stderr.decode()
    assert result.returncode == status, result.stderr
    return result


def call(*words, status=0, **options):
    """For convert and inspect, which take no --device. Gives the result, or else the error."""
    result = subprocess.run(
        [PROGRAM, *map(str, words)], capture_output=True, text=True, timeout=TIMEOUT, **options
    )
    assert result.returncode == status, result.stderr
    return result.stderr if status else result.stdout


def inspect(path):
    return json.loads(call("inspect", path, "--json"))


def summary(words, *more, **options):
    return json.loads(run(words, *more, "--json", **options).stdout)


def render(words, *more):
    """The frames that the tiny model gives."""
    run(f"{TINY} {words} -o ../frames.npy", *more)
    return np.load("../frames.npy")


def refused(words, *more, **options):
    """The message for bad input, which must be short and leave the folder as it was."""
    before = contents()
    message = run(words, *more, "--quiet", status=2, **options).stderr
    assert 1 <= len(message.splitlines()) <= 2, message
    assert contents() == before
    return message


@contextmanager
def running(words, until, **options):
    """The program, once `until()` holds."""
    with subprocess.Popen(command(words), **{"stderr": subprocess.PIPE, **options}) as process:
        try:
            deadline = time.monotonic() + TIMEOUT
            while not until():
                assert process.poll() is None and time.monotonic() < deadline
                time.sleep(0.005)
            yield process
        finally:
            process.kill()


def is_writing(name):
    """Whether some frames of an output are on disk, under its hidden name."""
    hidden = Path(name).with_name(f".{Path(name).name}.worldgen-tmp")
    try:
        return hidden.stat().st_size > 20_000
    except FileNotFoundError:
        return False


def limited(kind, value):
    return {"preexec_fn": lambda: resource.setrlimit(kind, (value, value))}


def contents(folder="."):
    """Every file under a folder, hidden ones too."""
    paths = (path for path in Path(folder).rglob("*") if path.is_file())
    return {str(path.relative_to(folder)): path.read_bytes() for path in paths}


def display(frames):
    return np.rint((np.clip(frames, -1, 1) / 2 + 0.5) * 255).astype(np.uint8)


def error(actual, expected):
    return np.linalg.norm(actual - expected) / np.linalg.norm(expected)


def pong_scores(words, *more):
    """The judge's scores of a rollout, by name. Its actions are left in actions.txt."""
    run(f"-o pong.npy --save-actions actions.csv {words}", *more)
    actions = np.genfromtxt("actions.csv", delimiter=",", names=True)["action"]
    np.savetxt("actions.txt", actions, "%d")
    judge = ROOT / "samples/train/worldgen_train/judge.py"
    line = [sys.executable, judge, "pong.npy", "actions.txt"]
    found = subprocess.check_output(line, text=True).split()
    return dict(zip(found[::2], map(float, found[1::2]), strict=True))


def probe(path):
    words = ["ffprobe", "-v", "error", "-count_frames", "-show_streams", "-of", "json"]
    return json.loads(subprocess.check_output([*words, path]))["streams"][0]


def decode(path):
    """[frames, height, width, 3] bytes, as FFmpeg's own program sees them."""
    stream = probe(path)
    words = "-vsync 0 -sws_flags neighbor+accurate_rnd+full_chroma_int -f rawvideo -pix_fmt rgb24 -"
    data = subprocess.check_output(["ffmpeg", "-v", "error", "-i", path, *words.split()])
    return np.frombuffer(data, np.uint8).reshape(-1, stream["height"], stream["width"], 3)
