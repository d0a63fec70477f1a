"""What a client can do with their world, through the page's own protocol."""

import os
import re
import shutil
import zipfile
from pathlib import Path

import numpy as np
import pytest
from program import (
    ROOT,
    TIMEOUT,
    TINY,
    call,
    decode,
    display,
    needs_ffmpeg,
    probe,
    render,
    run,
    runs_pong,
)
from server import FAST, WAN, WAYPOINT, image_file, noise_image, replayed, serving
from tensor_files import locate


def script(player):
    return zipfile.ZipFile(player.download("bundle.zip")).read("actions.txt").decode().split()


def add_to_config(text):
    config = Path("../model/config.yaml")
    config.write_text(config.read_text() + text)


def test_steps_give_the_command_lines_frames():
    with serving(f"{FAST} --steps 3 --window 3") as server:
        player = server.join_paused(seed=str(2**64 - 1))
        assert player.state["seed"] == str(2**64 - 1)
        player.step(4, "2")
        player.step(3, "1")
        expected = render(f"--frames 7 --steps 3 --window 3 --seed {2**64 - 1} --actions 2*4,1")
        assert np.array_equal(player.frames(), display(expected))
        assert [picture.input for picture in player.timeline] == [1] * 4 + [2] * 3
        assert np.array_equal(replayed(player.download("bundle.zip")), player.frames())


def test_clients_who_share_a_batch_have_their_own_worlds():
    with serving(TINY) as server:
        players = [server.join_paused(seed=seed) for seed in range(4)]
        players[3].do("sampling", steps=2, cfg=1.5, commit="clean")
        for action, player in enumerate(players):
            player.hold(action)
            player.do("pause", paused=False)
        for player in players * 10:
            player.watch(1)
        for player in players:
            player.do("pause", paused=True)
    for seed, player in enumerate(players):
        settings = "--steps 2 --cfg 1.5 --commit clean" if seed == 3 else ""
        words = f"--frames {player.state['frame']} --seed {seed} --actions {seed} {settings}"
        assert np.array_equal(player.frames(), display(render(words)))


def test_a_paused_world_stands_still():
    with serving() as server:
        player = server.join()
        player.watch(3)
        frame = player.do("pause", paused=True)["frame"]
        player.until("status")
        assert len(player.timeline) == frame
        assert player.do("step")["frame"] == len(player.timeline) == frame + 1


def test_rewinding_returns_to_the_mark():
    with serving() as server:
        player = server.join_paused()
        assert "no mark" in player.fails("rewind")
        player.step(6, "1")
        assert player.do("mark")["mark"] == 6
        player.step(5, "2")
        first = player.frames()
        for action in ("2", "3"):
            assert player.do("rewind")["frame"] == 6
            assert np.array_equal(player.pictures[-1].pixels, first[5])
            player.step(5, action)
            assert np.array_equal(player.frames(), first) == (action == "2")
        assert script(player) == ["1*6", "3*5"]
        assert "mark" not in player.do("reset")


@needs_ffmpeg
def test_a_winding_run_downloads_and_replays_exactly():
    with serving(f"{FAST} --scale 2") as server:
        player = server.join_paused(seed=5)
        player.do("sampling", steps=4, cfg=0.1, commit="last-step")
        player.upload(image_file(noise_image(50, 70), "JPEG"))
        player.step(3, "1")
        for cfg in (1, 2.3):  # the second lane starts again, though no step was without it
            player.do("sampling", steps=2, cfg=cfg, commit="clean")
        player.step(3, "2")
        player.do("mark")
        player.step(4, "3")
        player.do("sampling", steps=5, cfg=1, commit="last-step")
        assert player.do("rewind")["steps"] == 5
        player.do("pause", paused=False)
        player.watch(9)
        player.do("pause", paused=True)

        frames = player.frames()
        assert np.array_equal(replayed(player.download("bundle.zip")), frames)
        assert np.array_equal(decode(player.download("video.mkv"))[:, ::2, ::2], frames)
        stream = probe(player.download("video.mp4"))
        assert (stream["codec_name"], int(stream["nb_read_frames"])) == ("h264", len(frames))


def test_a_picture_is_a_prompt_until_it_is_removed():
    picture = noise_image(12, 12)
    Path("start.png").write_bytes(image_file(picture))
    prompted = display(render("--frames 2 --seed 3 --prompt start.png"))
    with serving(f"{FAST} --seed 3 --prompt start.png") as server:
        player = server.join_paused()
        assert np.array_equal(player.pictures[-1].pixels, picture)
        player.step(2)
        assert np.array_equal(player.frames(), prompted)
        assert not player.do("reset", picture=False)["picture"]
        player.step(2)
        assert np.array_equal(player.frames(), display(render("--frames 2 --seed 3")))
        player.upload(image_file(picture))
        player.step(2)
        assert np.array_equal(player.frames(), prompted)


@pytest.mark.parametrize(
    ("section", "idle", "keys"),
    [
        ("{}", "0", "Digit0 Digit1 Digit2 Digit3"),
        ("{names: [unknown, Stay, up]}", "1", "ArrowUp Digit0 Digit1 Digit2 Digit3"),
        ("{names: [stay, wait], idle: wait, keys: {KeyJ: 2}}", "1", "KeyJ"),
    ],
)
def test_keys_and_the_idle_action_come_from_the_config(section, idle, keys):
    add_to_config(f"actions: {section}\n")
    call("convert", *TINY.split(), "-o", "converted")
    with serving("--config converted/config.yaml") as server:
        player = server.join_paused()
        assert [key["code"] for key in player.hello["keys"]] == keys.split()
        player.step()
        assert script(player) == [idle]


def test_a_tap_between_two_steps_counts_once():
    with serving() as server:
        player = server.join_paused()
        player.hold("2")
        player.step(3, "0")
        assert script(player) == ["2", "0*2"]
        assert [picture.input for picture in player.timeline] == [1, 2, 2]


def test_a_world_that_overflows_stops_and_can_be_rewound():
    weights = Path(shutil.copytree(ROOT / "tests/data/waypoint", "waypoint")) / "model.safetensors"
    entry, start = locate(weights, "ctrl_emb.mlp.fc1.weight")
    assert entry["dtype"] == "BF16"
    with weights.open("r+b") as file:
        file.seek(start)
        file.write(b"\x00\x7f")  # 2¹²⁷, by which only a sideways movement is multiplied
    model = "--config waypoint/config.yaml --device cpu"
    with serving(f"{model} --encoding png") as server:
        player = server.join_paused()
        player.step()
        player.do("mark")
        player.hold("mouse(100,0)")
        assert "NaN" in player.fails("step")
        assert "Reset or rewind" in player.fails("pause", paused=False)
        player.do("rewind")
        player.step()
        assert len(player.timeline) == 8
        assert np.array_equal(replayed(player.download("bundle.zip"), model), player.frames())


def test_marks_share_a_budget():
    with serving(f"{WAYPOINT} --marks-mib 0") as server:
        size = float(re.search(r"takes ([\d.]+) MiB", server.join_paused().fails("mark"))[1])
    assert 0.25 < size < 0.5
    with serving(f"{WAYPOINT} --marks-mib 1") as server:
        first, *others, last = (server.join_paused() for _ in range(int(1 / size) + 1))
        for player in (first, *others, first):
            assert player.do("mark")["mark"] == 0
        assert "--marks-mib" in last.fails("mark")
        first.do("reset")
        assert last.do("mark")["mark"] == 0


@needs_ffmpeg
def test_a_full_recording_keeps_the_newest_frames(tmp_path):
    scratch = tmp_path / "scratch"
    scratch.mkdir()
    words = f"{WAYPOINT} --fps 1000 --encoding png --scale 1 --record-mib 1"
    with serving(words, env={**os.environ, "TMPDIR": str(scratch)}) as server:
        player = server.join_paused()
        player.step(1, "W")
        player.do("mark")
        while not player.notices:
            player.step()
        player.step(3)
        assert len(player.notices) == 1 and "oldest frames" in player.notices[0]
        video = decode(player.download("video.mkv"))
        assert np.array_equal(video, player.frames()[-len(video) :])
        kept = sum(len(picture.file) for picture in player.timeline[-len(video) :])
        assert 0.7 * 2**20 < kept <= 2**20

        player.do("rewind")  # to before the oldest frame that was kept
        player.step()
        assert np.array_equal(decode(player.download("video.mkv")), player.frames()[4:])
        assert np.array_equal(replayed(player.download("bundle.zip"), WAYPOINT), player.frames())
    assert not list(scratch.iterdir())


@pytest.mark.parametrize("switched_off", [False, True])
def test_play_and_the_bundle_go_on_without_a_recording(switched_off):
    words = f"{FAST} --record-mib 0" if switched_off else FAST
    with serving(words, env={**os.environ, "TMPDIR": "missing"}) as server:
        player = server.join_paused()
        assert player.request("bundle.zip").status == 409
        player.step(3)
        assert switched_off or "missing: cannot write" in player.notices[-1]
        assert player.request("video.mp4").status == 409
        assert np.array_equal(replayed(player.download("bundle.zip")), player.frames())


def test_a_bundle_is_the_same_in_any_time_zone():
    bundles = []
    for zone in ("WEST+11", "EAST-13"):
        with serving(env={**os.environ, "TZ": zone}) as server:
            player = server.join_paused(seed="1")
            player.step(2)
            bundles.append(Path(player.download("bundle.zip")).read_bytes())
    assert bundles[0] == bundles[1]


def test_a_full_bundle_ends_early_and_still_replays():
    with serving() as server:
        player = server.join_paused()
        player.step(3)
        for change in range(1000):
            player.do("sampling", steps=1 + change % 2, cfg=1, commit="clean")
        player.step(2)
        assert len(player.notices) == 1 and "ends at frame 3" in player.notices[0]
        assert np.array_equal(replayed(player.download("bundle.zip")), player.frames()[:3])


def test_a_keyboard_model_gets_keys_and_summed_movement():
    with serving(WAYPOINT) as server:
        player = server.join_paused()
        hello = player.hello
        assert (hello["encoding"], hello["buttons"], hello["max_steps"]) == ("jpeg", 256, 0)
        player.upload(image_file(noise_image(20, 30)))
        for action in ("W+mouse(1.5,0)", "W+SPACE+scroll(1)", "W+mouse(2,-0.1)"):
            player.hold(action)
        player.step(2)
        assert script(player) == ["SPACE+W+mouse(3.5,-0.099609375)+scroll(1)", "W"]

        exact = replayed("bundle.zip", WAYPOINT).astype(float)
        shown = player.frames()
        assert shown.shape == exact.shape == (8, 135, 240, 3)
        errors = np.abs(shown[:, None] - exact[None]).mean(axis=(2, 3, 4))
        assert errors.argmin(axis=1).tolist() == list(range(8))
        assert len(player.timeline[-1].file) < exact[-1].size / 4
        player.send("sampling", steps=2, cfg=1, commit="clean")
        assert "cannot be changed" in player.until("error")["text"]


def test_the_server_stops_when_its_weights_are_written_to():
    with serving() as server:
        player = server.join_paused()
        weights = Path("../model/model.pt")
        with weights.open("r+b") as file:
            file.write(weights.read_bytes())
        assert "model.pt: changed" in player.until("stopped")["text"]
        assert server.process.wait(TIMEOUT) == 1


@runs_pong
def test_a_bundle_is_refused_by_the_models_int4_copy():
    call("convert", "--quantize", "int4", "--calibration-steps", "1", "-o", "int4")
    with serving("--fps 1000 --steps 1") as server:
        player = server.join_paused()
        player.step()
        bundle = player.download("bundle.zip")
    message = run("--config int4/config.yaml --replay", bundle, status=2).stderr
    assert "other weights" in message and "these weights are int4" in message


@pytest.mark.parametrize("from_picture", [False, True])
def test_typed_texts_are_followed_rewound_and_replayed(from_picture):
    with serving(f"{WAN} --fps 1000 --size 32x16 --text fox") as server:
        player = server.join_paused()
        assert (player.state["text"], player.hello["keys"]) == ("fox", [])
        if from_picture:
            player.upload(image_file(noise_image(16, 32)))
        player.step(2)
        assert player.state["frame"] == (8 if from_picture else 5)
        player.do("mark")
        assert player.do("text", text="a dead end")["text"] == "a dead end"
        player.step()
        assert player.do("rewind")["text"] == "fox"
        player.do("text", text='<b>"river"</b> 猫')
        player.step(3)
        player.do("text", text="the fox " * 300)
        player.step()
        assert "longer than 512 tokens" in player.notices[0]
        assert np.array_equal(replayed(player.download("bundle.zip"), WAN), player.frames())


def test_a_model_without_text_refuses_one():
    with serving() as server:
        player = server.join_paused()
        player.send("text", text="fox")
        assert "takes no text" in player.until("error")["text"]
