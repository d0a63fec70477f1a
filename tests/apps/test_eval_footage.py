"""The forms of footage that worldgen eval reads, and how it cuts them into clips."""

from pathlib import Path

import numpy as np
import pytest
from program import ROOT, TINY, needs_ffmpeg, refused, run, summary

EVAL = f"eval {TINY} --context 2 --horizon 2 --steps 1 --data"
FRAMES = np.random.default_rng(0).integers(0, 256, (13, 12, 12, 3), np.uint8)
STEPS = np.random.default_rng(1).integers(0, 4, 12)
LED_TO = np.array([0, *STEPS])  # for each frame


def scores(*words):
    found = summary(EVAL, *words)
    return found["clips"], found["models"], found["copy_last"]


def scores_from(*starts, actions=LED_TO):
    """Of these clips, cut by hand."""
    Path("../cut").mkdir(exist_ok=True)
    np.save("../cut/frames.npy", [FRAMES[start : start + 4] for start in starts])
    np.save("../cut/actions.npy", [actions[start : start + 4] for start in starts])
    return scores("../cut")


@pytest.mark.parametrize("save", [np.savez, np.savez_compressed])
def test_an_episodes_action_leads_to_the_next_observation(save):
    last = np.arange(12) == 11
    save("a.npz", observations=FRAMES, actions=STEPS, rewards=STEPS / 2, terminated=last)
    assert scores("a.npz") == scores_from(0, 4, 8)
    assert scores("a.npz", "--stride", 3) == scores_from(0, 3, 6, 9)
    assert scores("a.npz", "--stride", 1, "--clips", 2) == scores_from(0, 5)


def test_clips_never_span_a_reset():
    expected = scores_from(0, 6, actions=np.where(np.arange(13) == 6, 0, LED_TO))
    np.savez("a.npz", observations=FRAMES[:6], actions=STEPS[:5])
    np.savez("b.npz", observations=FRAMES[:3], actions=STEPS[:2])
    np.savez("c.npz", observations=FRAMES[6:], actions=STEPS[6:, None].astype(">i2"))
    Path("._a.npz").write_text("litter")
    assert scores(".") == expected
    assert scores("a.npz", "--data", "c.npz") == expected
    assert "left out 1 episode" in run(EVAL, ".").stderr
    np.savez("../joined.npz", observations=FRAMES, actions=STEPS, truncated=np.arange(12) == 4)
    assert scores("../joined.npz") == expected


def test_an_episodes_arrays_may_have_other_libraries_names():
    ends = np.arange(12) == 4
    np.savez("ours.npz", observations=FRAMES, actions=STEPS, terminated=ends)
    np.savez("theirs.npz", obs=FRAMES, action=STEPS, terminals=ends)
    np.savez("capitals.npz", Observations=FRAMES, ACTION=STEPS, Terminals=ends)
    assert scores("theirs.npz") == scores("capitals.npz") == scores("ours.npz")


def test_an_array_has_the_action_that_led_to_each_frame():
    np.save("frames.npy", np.asfortranarray(FRAMES.repeat(2, 1).repeat(2, 2)))
    Path("actions.csv").write_text("action\n" + "\n".join(map(str, LED_TO)))
    assert scores(".") == scores("frames.npy") == scores_from(0, 4, 8)


def test_ready_cut_clips_are_used_once_from_their_first_frame():
    np.save("frames.npy", [FRAMES[:9], FRAMES[4:]])
    np.save("actions.npy", [LED_TO[:9], LED_TO[4:]])
    assert scores(".") == scores_from(0, 4)


def test_grey_observations_need_no_channel_axis():
    np.savez("grey.npz", observations=FRAMES[..., 0], actions=STEPS)
    np.savez("rgb.npz", observations=FRAMES[..., :1].repeat(3, -1), actions=STEPS)
    assert scores("grey.npz") == scores("rgb.npz")


@needs_ffmpeg
def test_a_video_has_an_action_file_of_its_name():
    words = f"{TINY} --frames 9 --actions 1,3,2,0,3,1 --save-actions take.csv --scale 2"
    run(f"{words} -o take.mkv -o ../take.npy")
    Path("../array").mkdir()
    values = np.load("../take.npy")
    np.save("../array/frames.npy", np.rint((values.clip(-1, 1) + 1) * 127.5).astype(np.uint8))
    Path("../array/actions.csv").write_text(Path("take.csv").read_text())
    assert scores(".", "--stride", 2) == scores("../array", "--stride", 2)
    Path("take.csv").write_text("1\n2\n")
    assert "has 2 actions, but take.mkv has 9 frames" in refused(EVAL, ".")
    Path("take.txt").write_text("1*9")
    assert "could be its actions" in refused(EVAL, ".")


def test_floats_that_look_like_0_to_1_get_a_warning():
    np.savez("a.npz", observations=FRAMES / 255, actions=STEPS)
    assert "may be [0, 1]" in run(EVAL, ".").stderr


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"observations": None, "pixels": FRAMES}, "has no 'observations'"),
        ({"actions": None}, "has no 'actions'"),
        ({"actions": LED_TO}, "13 observations need 12,"),
        ({"actions": np.zeros((12, 2))}, "the shape [12, 2]"),
        ({"actions": STEPS + 0.5}, "whole numbers from 0 to 3"),
        ({"actions": STEPS + 4}, "whole numbers from 0 to 3"),
        ({"actions": -STEPS}, "whole numbers from 0 to 3"),
        ({"actions": np.array([None] * 12)}, "expected plain numbers"),
        ({"observations": FRAMES.transpose(0, 3, 1, 2)}, "[frames, H, W, 3]"),
        ({"observations": np.zeros((13, 4))}, "[frames, H, W, 3]"),
        ({"observations": FRAMES.astype(int)}, "holds int64"),
        ({"observations": FRAMES.astype(float)}, "up to 255 must be uint8"),
        ({"observations": np.asfortranarray(FRAMES)}, "ascontiguousarray"),
        ({"version": 2}, "from a later worldgen"),
        ({"terminated": [False] * 5}, "one for each of 12 steps"),
    ],
)
def test_a_bad_episode_is_refused(changes, message):
    arrays = {"observations": FRAMES, "actions": STEPS} | changes
    np.savez("a.npz", **{name: array for name, array in arrays.items() if array is not None})
    text = refused(EVAL, ".")
    assert "a.npz" in text and message in text


def test_a_damaged_episode_is_refused():
    np.savez("a.npz", observations=FRAMES.repeat(3, 0), actions=np.zeros(38))
    data = bytearray(Path("a.npz").read_bytes())
    data[16_000] ^= 1  # in a frame that no clip has
    Path("a.npz").write_bytes(data)
    assert "wrong checksum" in refused(EVAL, ".")
    Path("a.npz").write_bytes(data[:9000])
    assert "cut off" in refused(EVAL, ".")


def test_missing_footage_or_actions_are_refused():
    assert "--data is missing" in refused("eval")
    assert "no such file" in refused(EVAL, "nowhere")
    assert "holds no .npz episodes" in refused(EVAL, ".")
    np.save("frames.npy", FRAMES)
    assert "has no action file" in refused(EVAL, ".")
    np.save("actions.npy", LED_TO)
    assert "takes keys" in refused(f"eval --data . --config {ROOT}/tests/data/waypoint/config.yaml")
