"""`worldgen play` from a clip or a saved state."""

from pathlib import Path

import numpy as np
import pytest
from program import TINY, display, refused, run
from server import MATRIX_GAME, PHOTO, WAN, WAYPOINT, image_file, noise_image, replayed, serving


def rendered(words):
    run(f"{words} -o ../frames.npy")
    return display(np.load("../frames.npy"))


@pytest.mark.parametrize(
    ("model", "first", "start", "action"),
    [
        (TINY, "", "--prompt clip.npy --prompt-actions 1,2 --prompt-range 1:", "2"),
        (TINY, "--seed 7 --cfg 2 --steps 2", "--resume state", "2"),
        (TINY, "", "--resume state --prompt clip.npy", "1"),
        (WAYPOINT, "", "--resume state", "W"),  # with two frames left over
        (WAN, "--text fox", "--resume state", None),
        (WAN, "", "--prompt clip.npy --text fox", None),
        (MATRIX_GAME, f"--prompt {PHOTO}", "--resume state", "W"),
    ],
)
def test_a_world_goes_on_as_a_render_does_and_replays(model, first, start, action):
    run(f"{model} {first} --frames 6 -o clip.npy --save-state state")
    np.save("clip.npy", display(np.load("clip.npy")))  # Wan's floats would look like [0, 1]
    with serving(f"{model} {start} --fps 1000 --encoding png") as server:
        player = server.join_paused()
        player.step(2, action)
        played = player.frames()
        assert player.state["frame"] == len(played)
        bundle = player.download("bundle.zip")
    words = f"{model} {start} --frames {len(played)}"
    assert np.array_equal(played, rendered(f"{words} --actions {action}" if action else words))
    start = start.replace("--text fox", "")  # which the bundle has
    assert np.array_equal(played, replayed(bundle, f"{model} {start}"))
    assert "that worldgen play had" in refused(f"{model} --replay {bundle}")


def test_an_upload_replaces_the_clip_until_it_is_removed():
    last = rendered(f"{TINY} --frames 3")[-1]
    Path("../frames.npy").rename("clip.npy")
    Path("wide.png").write_bytes(image_file(noise_image(12, 36)))
    with serving(f"{TINY} --fps 1000 --prompt clip.npy --fit crop --seed 3") as server:
        Path("clip.npy").rename("moved.npy")  # it has been read
        player = server.join_paused()
        assert np.array_equal(player.pictures[-1].pixels, last)
        player.upload(Path("wide.png").read_bytes())
        assert np.array_equal(player.pictures[-1].pixels, noise_image(12, 36)[:, 12:24])
        player.do("sampling", steps=2, cfg=1.5, commit="clean")
        assert player.do("reset", picture=False, seed=4)["cfg"] == 1.5
        player.step(3, "1")
        bundle = player.download("bundle.zip")
        assert np.array_equal(player.frames(), replayed(bundle, f"{TINY} --prompt moved.npy"))


def test_a_bad_start_is_refused_before_serving():
    run(f"{WAYPOINT} --frames 1 -o a.npy --save-state state")
    for words, expected in {
        f"{TINY} --resume state": "model",
        f"{TINY} --prompt-actions 1": "needs a --prompt",
        f"{MATRIX_GAME} --resume state --prompt {PHOTO}": "not both",
    }.items():
        assert expected in refused(f"play --port 0 {words}")
