"""Wrong input raises ValueError with its cause, and changes no world."""

from pathlib import Path

import numpy as np
import pytest
import worldgen
from models import CLIP, PICTURE, TINY, WAN, on_cpu, play, same, started
from worldgen import Engine

BLACK = np.zeros((2, 12, 12, 3), np.uint8)

# Each gets an engine and two of its worlds.
CALLS = [
    ("0 to 3, found '4'", lambda e, a, b: e.step([a, b], [1, 4])),
    ("0 to 3, found '-1'", lambda e, a, b: e.step([a, b], np.array([1, -1]))),
    ("found '1.5'", lambda e, a, b: a.step(1.5)),
    ("found 'True'", lambda e, a, b: a.step(True)),
    ("found 'nan'", lambda e, a, b: a.step(np.nan)),
    ("unknown action 'jump'", lambda e, a, b: e.step([a, b], [1, "jump"])),
    ("surrogates", lambda e, a, b: a.step("\ud800")),
    ("each of its 2 worlds", lambda e, a, b: e.step([a, b], [1])),
    ("a list or an array of actions", lambda e, a, b: e.step([a, b], 1)),
    ("at most once", lambda e, a, b: e.step([a, a], [1, 1])),
    ("a list of worlds", lambda e, a, b: e.step(a, [1])),
    ("expected a World", lambda e, a, b: e.step([a, None], [1, 1])),
    ("another engine", lambda e, a, b: e.step([a, on_cpu("vectors").world()], [1, 1])),
    ("no pilot", lambda e, a, b: e.step([a, b], [1, None])),
    ("at least one candidate", lambda e, a, b: e.rollout(a, [])),
    ("candidate 1 has 1 actions", lambda e, a, b: e.rollout(a, [[1, 2], [1]])),
    ("candidates, horizon", lambda e, a, b: e.rollout(a, "1,2")),
    ("the limit is", lambda e, a, b: e.rollout(a, ["1*99999999"])),
    ("2 seeds for 1", lambda e, a, b: e.rollout(a, [[1]], seed=[1, 2])),
    ("no reward head", lambda e, a, b: e.outcomes(a, [[1]])),
    ("count is -1", lambda e, a, b: a.fork(-1)),
    ("whole number", lambda e, a, b: a.fork(np.array(1.5))),
    ("a seed is -1", lambda e, a, b: a.reset(-1)),
    ("a seed is 18446744073709551616", lambda e, a, b: a.reseed(2**64)),
    ("takes no text", lambda e, a, b: a.set_text("fox")),
    ("not int64", lambda e, a, b: a.prompt(BLACK.astype(np.int64))),
    ("must be uint8", lambda e, a, b: a.prompt(BLACK + 255.0)),
    ("frame 1 holds the value nan", lambda e, a, b: a.prompt([BLACK[0] * 1.0, BLACK[1] * np.nan])),
    ("channels last", lambda e, a, b: a.prompt(BLACK.transpose(0, 3, 1, 2))),
    ("found '9'", lambda e, a, b: a.prompt(BLACK, [1, 9])),
    ("missing.png: no such file", lambda e, a, b: a.prompt("missing.png")),
    ("fit: expected", lambda e, a, b: a.prompt(CLIP, fit="squash")),
    ("does not exist", lambda e, a, b: a.save("missing/state")),
    ("must be a path", lambda e, a, b: a.save(None)),
    ("not a saved state", lambda e, a, b: e.restore(PICTURE)),
    ("no option 'sed'", lambda e, a, b: e.world(sed=1)),
]


@pytest.mark.parametrize(("cause", "call"), CALLS)
def test_no_world_changes(engine, cause, call):
    worlds = engine.world(3).fork(3)
    engine.step(worlds, [2, 2, 2])
    with pytest.raises(ValueError, match=cause):
        call(engine, *worlds[:2])
    a, b, untouched = (play(world, [1, 3]) for world in worlds)
    assert same(a, untouched) and same(b, untouched)


@pytest.mark.parametrize(
    ("cause", "options"),
    [
        ("bundled configs are .*pong", {"config": "ping"}),
        ("must be a path", {"config": None}),
        ("no option 'devise'", {"devise": "cpu"}),
        ("auto, cpu, cuda", {"device": "tpu"}),
        ("cuda:200", {"device": "cuda:200"}),
        ("steps: expected", {"steps": 0}),
        ("takes no text", {"text": "fox"}),
        ("must be a str", WAN | {"text": ["fox", "river"]}),
    ],
)
def test_wrong_keywords(cause, options):
    with pytest.raises(ValueError, match=cause):
        Engine(**TINY | {"device": "cpu"} | options)


@pytest.mark.parametrize(
    ("family", "action", "cause"),
    [
        ("vectors", [0.5], "2"),
        ("vectors", [0, np.nan], "nan"),
        ("vectors", [0, "a"], "2 numbers"),
        ("waypoint", 3, "keys and mouse"),
        ("waypoint", "W+Jump", "Jump"),
        ("waypoint", {"buttons": [object()]}, "numbers, names"),
        ("matrix-game", "E", "E means nothing"),
        ("matrix-game", ["W", "W"], "makes 9 frames, but has actions for 2"),
    ],
)
def test_wrong_actions_of_other_families(family, action, cause):
    world = started(on_cpu(family), prompt=PICTURE if family == "matrix-game" else None)
    with pytest.raises(ValueError, match=cause):
        world.step(action)
    assert world.steps == 0


def test_one_world_without_a_picture_stops_the_batch():
    engine = on_cpu("matrix-game")
    ready = started(engine, prompt=PICTURE)
    untouched = ready.fork()
    with pytest.raises(ValueError, match="needs a picture"):
        engine.step([ready, engine.world()], ["W", "W"])
    assert same(ready.step("W"), untouched.step("W"))


def test_a_state_of_another_model(engine):
    engine.world().save("state")
    with pytest.raises(ValueError, match="another model"):
        on_cpu("vectors").restore("state")


def test_a_state_never_replaces_a_prompt(engine):
    worldgen.save_video("clip.npy", BLACK)
    before = Path("clip.npy").read_bytes()
    with pytest.raises(ValueError, match="this world's prompt"):
        started(engine, prompt="clip.npy").fork().save("clip.npy")
    assert Path("clip.npy").read_bytes() == before
