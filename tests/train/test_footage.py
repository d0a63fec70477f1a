"""Recordings and their action files, as people save them."""

import json
import subprocess
from pathlib import Path

import numpy as np
import pytest
import torch
from program import ROOT, needs_ffmpeg, run
from worldgen_train.action_files import read_actions
from worldgen_train.footage import Footage, read_recordings
from worldgen_train.spec import Spec

SPEC = Spec(width=8, height=8, patch_size=4)
FRAMES = np.random.default_rng(0).integers(0, 256, (10, 8, 8, 3), np.uint8)
ACTIONS = np.arange(10) % 3


def save(frames=FRAMES, actions=ACTIONS):
    Path("data").mkdir(exist_ok=True)
    np.save("data/frames.npy", frames)
    np.save("data/actions.npy", actions)


def write_video(name, frames):
    words = "ffmpeg -v error -f rawvideo -pix_fmt rgb24 -s 16x16 -i - -c:v ffv1 -f matroska"
    large = frames.repeat(2, 1).repeat(2, 2)
    subprocess.run([*words.split(), name], input=large.tobytes(), check=True)


@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        ("0 1 1 2", "utf-8"),
        ("# a title\r\nStay; UP * 2\r\n\r\n2\r\n", "utf-8-sig"),
        ("0.000e+00\n1.0\n1\n2", "utf-32"),
        ('My café run\nFrame;Action\n0;stay\n;\n1;"up"\n# note\n2;1\n3;down\n', "cp1252"),
        ("action\ttime\r0\t5\r1\t6\r1\t7\r2\t8", "utf-16"),
        ('{"actions": [0, "up*2", {"action": "down"}]}', "utf-8-sig"),
    ],
)
def test_action_files_read_alike(text, encoding):
    Path("a.txt").write_bytes(text.encode(encoding))
    assert read_actions(Path("a.txt"), (4,), ["stay", "up", "down"]).tolist() == [0, 1, 1, 2]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("0 1 2", "has 3 actions, but there are 4 frames"),
        ("0*999999999999", "but there are 4 frames"),
        ("0*999999999999999", "more than the limit"),
        ("0\n1\njump\n2", "a.txt:3: unknown action 'jump'"),
        ("0 1 -1 2", "there is no action -1"),
        ("0 1 1.5 2", "unknown action '1.5'"),
        ("frame,action\n0,1\n1\n", "a.txt:3"),
        ("[0, 1,", "a.txt"),
    ],
)
def test_bad_action_files_are_named(text, cause):
    Path("a.txt").write_text(text)
    with pytest.raises(ValueError, match=cause):
        read_actions(Path("a.txt"), (4,), [])


@pytest.mark.parametrize(
    "case",
    json.loads((ROOT / "tests/data/input/actions.json").read_text()),
    ids=lambda case: case["name"],
)
def test_action_files_are_read_as_the_program_reads_them(case, recwarn):
    path, names = Path("a.txt"), ["unknown", "stay", "up", "down"]
    path.write_bytes(case["text"].encode())
    if "ids" not in case:
        with pytest.raises(ValueError, match=r"a\.txt") as error:
            read_actions(path, (4,), names)
        assert "there are 4 frames" not in str(error.value)
        return
    assert read_actions(path, (len(case["ids"]),), names).tolist() == case["ids"]
    found = [case.get("warning", "") in str(warning.message) for warning in recwarn]
    assert found == ([True] if "warning" in case else [])


def test_actions_may_be_a_saved_tensor():
    assert read_actions(ROOT / "tests/data/ordinary/tensor.pt", (4,), []).tolist() == [2, 2, 3, 1]


def test_a_clip_keeps_frames_with_their_actions_and_within_one_recording():
    numbers = np.arange(12).reshape(2, 6)
    save(np.broadcast_to(numbers[..., None, None, None] / 127.5 - 1, (2, 6, 8, 8, 3)), numbers)
    clips = Footage(read_recordings(Path("data"), SPEC, []), 200, 4, "cpu").sample()
    assert torch.equal(((clips.frames[:, :, 0, 0, 0] + 1) * 127.5).round().long(), clips.actions)
    assert (clips.actions.diff() == 1).all()
    assert set(clips.actions[:, 0].tolist()) == {0, 1, 2, 6, 7, 8}


@needs_ffmpeg
def test_arrays_and_videos_train_the_same_model(train):
    save()
    Path("videos").mkdir()
    write_video("videos/Take 1.MKV", FRAMES)
    Path("videos/take 1.CSV").write_text("action\n" + "\n".join("abc"[i] for i in ACTIONS))
    for name in ("data", "videos"):
        train(f"--data {name} --action-names a,b,c -o from-{name}")
    weights = [Path(f"from-{name}/model.safetensors").read_bytes() for name in ("data", "videos")]
    assert weights[0] == weights[1]
    run("--config from-videos/config.yaml --frames 3 --actions a,c -o out.npy")
    assert np.load("out.npy").shape == (3, 8, 8, 3)


def test_bad_footage_is_named(train):
    def refused():
        return train("--data data -o run", status=2)

    assert "does not exist" in refused()
    for frames, actions, cause in [
        (FRAMES, ACTIONS[:9], "the frames need [10]"),
        (FRAMES, ACTIONS - 1, "whole numbers from 0"),
        (FRAMES.astype(np.float32), ACTIONS, "floats must be in [-1, 1]"),
        (FRAMES * np.nan, ACTIONS, "floats must be in [-1, 1]"),
        (FRAMES.transpose(0, 3, 1, 2), ACTIONS, "[frames, H, W, 3]"),
        (FRAMES[:4], ACTIONS[:4], "lower --clip-frames"),
    ]:
        save(frames, actions)
        assert cause in refused()
    Path("data/frames.npy").unlink()
    assert "neither frames.npy nor videos" in refused()
    Path("data/a.mp4").write_text("not a video")
    assert "has no action file" in refused()
    Path("data/a.txt").write_text("0")
    assert "a.mp4: is not an image, a video" in refused()
    assert not Path("run").exists()
