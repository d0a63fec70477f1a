"""The writer and the readers that need no model."""

from pathlib import Path

import numpy as np
import pytest
from models import PICTURE, TINY, display, play, run, same
from PIL import Image
from worldgen import read_actions, read_frames, save_video

FRAMES = np.random.default_rng(0).integers(256, size=(3, 8, 10, 3), dtype=np.uint8)


@pytest.mark.parametrize("suffix", ["mp4", "gif", "npy"])
def test_a_video_is_the_programs(engine, suffix):
    run(frames=4, actions=1, output=f"theirs.{suffix}", **TINY)
    save_video(f"ours.{suffix}", play(engine.world(), [1] * 4, floats=suffix == "npy"))
    assert Path(f"ours.{suffix}").read_bytes() == Path(f"theirs.{suffix}").read_bytes()


def test_a_video_takes_the_programs_options(engine):
    options = {"fps": 12, "crf": 30, "scale": 2}
    run(frames=4, actions=1, output="theirs.mp4", **options, **TINY)
    world = engine.world()
    save_video("ours.mp4", [world.step(1, on_device=True) for _ in range(4)], **options)
    assert Path("ours.mp4").read_bytes() == Path("theirs.mp4").read_bytes()
    assert read_frames("ours.mp4").shape == (4, 24, 24, 3)


def test_bytes_come_back_as_they_were():
    Path("clip").mkdir()
    save_video("clip/%d.png", list(FRAMES), scale=1)
    save_video("clip.npy", FRAMES)
    assert same(read_frames("clip"), FRAMES) and same(display(np.load("clip.npy")), FRAMES)
    assert same(read_frames("clip.npy", prompt_range=(1, None)), FRAMES[1:])


def test_frames_are_read_at_their_own_size_or_another():
    with Image.open(PICTURE) as image:
        assert same(read_frames(PICTURE)[0], np.array(image.convert("RGB")))
    assert read_frames(PICTURE, (6, 9, 1)).shape == (1, 6, 9, 1)


@pytest.mark.parametrize(
    ("cause", "name", "frames", "options"),
    [
        ("unknown output type", "old.xyz", FRAMES, {}),
        ("fps: expected", "old.mp4", FRAMES, {"fps": 0}),
        ("shape", "old.mp4", [], {}),
        ("shape", "old.mp4", FRAMES[None], {}),
        ("must be uint8", "old.mp4", FRAMES * 1.0, {}),
        ("must be uint8", "old.mp4", FRAMES * np.nan, {}),
        ("mix", "old.mp4", [FRAMES, FRAMES / 255], {}),
        ("channels last", "old.mp4", FRAMES.transpose(0, 3, 1, 2), {}),
    ],
)
def test_a_refused_video_leaves_the_earlier_file(cause, name, frames, options):
    Path(name).write_text("earlier")
    with pytest.raises(ValueError, match=cause):
        save_video(name, frames, **options)
    assert [path.read_text() for path in Path().iterdir()] == ["earlier"]


def test_actions_from_scripts_and_files():
    Path("actions.csv").write_text("frame,action\n0,up\n1,up\n2,0\n")
    for source in ("up*2,stay", "actions.csv", Path("actions.csv")):
        assert same(read_actions(source, ["stay", "up"], frames=3), np.array([1, 1, 0]))
    assert same(read_actions("(1,2)*2", dim=2), np.array([[1, 2]] * 2, np.float32))


@pytest.mark.parametrize(
    ("cause", "source", "options"),
    [
        ("jump", "jump", {"names": ["up"]}),
        ("0 to 3", "4", {"count": 4}),
        ("2 actions, but there are 3", "1,1", {"frames": 3}),
        ("list of words", "1", {"names": None}),
        ("no such file", Path("missing.txt"), {}),
    ],
)
def test_wrong_actions(cause, source, options):
    with pytest.raises(ValueError, match=cause):
        read_actions(source, **options)
