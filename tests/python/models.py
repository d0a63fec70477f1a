"""Tiny models of each family, and the program to compare with. WORLDGEN is its path."""

import os
import subprocess
import tempfile
from functools import cache
from pathlib import Path

import numpy as np
import worldgen

ROOT = Path(__file__).resolve().parents[2]
DATA = ROOT / "tests/data"
PROGRAM = os.environ.get("WORLDGEN", Path(worldgen.__file__).parent / "bin/worldgen")
CLIP = DATA / "golden/dit-rope/frames.npy"
PICTURE = DATA / "matrix_game/image.png"
PILOT = DATA / "pilot/config.yaml"

TINY = {"config": DATA / "golden/dit-rope/config.yaml"}  # 12x12x3, 4 actions, window 4
PONG = {"config": "pong"}
REWARDS = {"config": ROOT / "tests/library/rewards/config.yaml"}  # its action is two numbers
WAYPOINT = {"config": DATA / "waypoint/config.yaml"}
WAN = {"config": DATA / "wan/config.yaml", "size": "48x32"}
MATRIX_GAME = {"config": DATA / "matrix_game/config.yaml", "size": "48x32"}

# A model, what its worlds start from, and three actions.
FAMILIES = {
    "toy-wm": (TINY, {}, [1, 3, 2]),
    "vectors": (REWARDS, {}, ["(0.5,1)", "(-1,0)", "(0,2)"]),
    "waypoint": (WAYPOINT, {}, ["W+mouse(12,0)", "A+Space", "idle"]),
    "wan": (WAN, {"text": "fox"}, [0, 0, 0]),
    "matrix-game": (MATRIX_GAME, {"prompt": PICTURE}, ["W", "D+mouse(5,-3)", "S"]),
}
CPU = {"device": "cpu", "threads": 1}


@cache
def on_cpu(family):
    return worldgen.Engine(**FAMILIES[family][0], **CPU)


def started(engine, seed=0, prompt=None, **options):
    world = engine.world(seed, **options)
    if prompt is not None:
        world.prompt(prompt)
    return world


def play(world, actions, **options):
    return np.concatenate([world.step(action, **options) for action in actions])


def run(*words, **options):
    """The keywords are the program's options, and a list repeats its option."""
    line = [PROGRAM, *words, "--quiet"]
    for name, values in (CPU | options).items():
        for value in values if isinstance(values, list) else [values]:
            line.append(f"--{name.replace('_', '-')}={value}")
    result = subprocess.run(line, capture_output=True, text=True, timeout=300)
    assert result.returncode == 0, result.stderr


def program_floats(frames, actions=None, **options):
    if actions is not None and "text" not in options:
        options["actions"] = ",".join(map(str, actions))
    with tempfile.TemporaryDirectory() as folder:
        run(frames=frames, output=f"{folder}/frames.npy", **options)
        return np.load(f"{folder}/frames.npy")


def display(floats):
    return np.rint((np.clip(floats, -1, 1) / 2 + 0.5) * 255).astype(np.uint8)


def program_bytes(frames, actions=None, **options):
    return display(program_floats(frames, actions, **options))


def same(a, b):
    return a.dtype == b.dtype and a.size > 0 and np.array_equal(a, b)
