from pathlib import Path

import numpy as np
import pytest
from program import DEVICE, GOLDEN, TINY, display, error, refused, render, run, summary


@pytest.mark.parametrize("settings", ["", "--seed 7 --steps 2 --cfg 2.5 --commit clean"])
def test_100_frames_and_100_resumed_equal_200(settings):
    whole = render(f"--frames 200 --actions 1*90,2*30,3 {settings} --save-state whole")
    first = render(f"--frames 100 --actions 1*90,2 {settings} --save-state state")
    second = render("--frames 100 --actions 2*20,3 --resume state --save-state state")
    assert np.concatenate([first, second]).tobytes() == whole.tobytes()
    assert Path("state").read_bytes() == Path("whole").read_bytes()


def test_resuming_keeps_settings_unless_given_and_chooses_a_default_commit_afresh():
    def resumed(saved, given):
        render(f"--frames 1 --save-state state {saved}")
        result = summary(f"{TINY} --frames 1 --resume state -o a.npy {given}")
        return [result[key] for key in ("seed", "steps", "cfg", "commit")]

    assert resumed("--seed 5 --steps 1 --cfg 2", "") == [5, 1, 2, "clean"]
    assert resumed("--seed 5 --steps 1 --cfg 2", "--seed 6 --steps 3") == [6, 3, 2, "last-step"]
    assert resumed("--commit clean", "--steps 3 --cfg 2") == [0, 3, 2, "clean"]


def test_noise_starts_again_on_resuming():
    np.save("rest.npy", np.load("../model/noise.npy")[5:])
    whole = render("--frames 11 --noise ../model/noise.npy")
    render("--frames 5 --noise ../model/noise.npy --save-state state")
    assert np.array_equal(render("--frames 6 --noise rest.npy --resume state"), whole[5:])


@pytest.mark.parametrize("count", [2, 9])  # within the window, and past it
def test_a_prompt_is_cached_as_a_clean_commit_is(count):
    np.save("rest.npy", np.load("../model/noise.npy")[count:])
    whole = render("--frames 11 --commit clean --noise ../model/noise.npy --actions 3,1,2")
    np.save("prompt.npy", np.clip(whole[:count], -1, 1))
    words = "--frames 2 --commit clean --noise rest.npy --actions 2 --prompt prompt.npy"
    assert error(render(f"{words} --prompt-actions 3,1,2"), whole[count : count + 2]) < 1e-5
    assert error(render(words), whole[count : count + 2]) > 1e-4


def test_a_prompt_appends_to_a_resumed_history():
    render("--frames 2 --commit clean --save-state early")
    np.save("prompt.npy", np.clip(render("--frames 1 --resume early --save-state late"), -1, 1))
    words = "--frames 2 --noise ../model/noise.npy"
    prompted = render(f"{words} --resume early --prompt prompt.npy")
    assert error(prompted, render(f"{words} --resume late")) < 1e-5


def test_our_own_lossless_outputs_prompt_exactly():
    Path("pictures").mkdir()
    np.save("bytes.npy", display(render("--frames 11 -o a.mkv -o pictures/%d.png")))
    expected = render("--frames 2 --prompt bytes.npy")
    assert np.array_equal(render("--frames 2 --prompt a.mkv"), expected)
    assert np.array_equal(render("--frames 2 --prompt pictures"), expected)
    assert "the prompt" in refused(f"{TINY} --frames 2 --prompt pictures -o pictures/b%d.png")


def test_a_damaged_or_foreign_state_is_refused_by_name():
    render("--frames 2 --save-state good.state")
    other = GOLDEN / "dit-learned-rope/config.yaml"
    assert "good.state" in refused("--frames 1 --resume good.state --config", other)
    damaged = bytearray(Path("good.state").read_bytes())
    damaged[-9] ^= 1
    Path("bad.state").write_bytes(damaged)
    assert "bad.state" in refused(f"{TINY} --frames 1 --resume bad.state")


@pytest.mark.skipif(DEVICE == "cpu", reason="needs a GPU")
@pytest.mark.parametrize("saver", ["cpu", DEVICE])
def test_a_state_moves_between_devices(saver):
    run(f"{TINY} --frames 9 --device {saver} -o a.npy --save-state state")
    frames = [render(f"--frames 1 --resume state --device {name}") for name in (DEVICE, "cpu")]
    assert error(*frames) < 3e-2
