"""Playing a model whose action is a vector, and which has a reward head."""

from pathlib import Path

import numpy as np
import pytest
from program import display, summary
from server import replayed, serving
from test_play import script
from vector_model import VECTOR, make_vector_model

FAST = f"{VECTOR} --fps 1000"


def test_steps_give_the_command_lines_frames_and_return():
    make_vector_model()
    with serving(FAST) as server:
        player = server.join_paused()
        assert player.hello["vector"] == {"low": [-1, 0], "high": [1, 2], "idle": [0, 0]}
        keys = {key["code"]: key["action"] for key in player.hello["keys"]}
        assert keys == {"ArrowLeft": [-1, 0], "ArrowRight": [1, 0], "ArrowUp": [0, 2]}
        player.step(2, "(0.1,1)")
        marked = player.do("mark")["return"]
        player.step(3, "(-1,2)")
        assert player.do("rewind")["return"] == marked
        player.hold("(0.5,0)")
        player.send("step")
        outcome = player.until("outcome", frame=3)
        assert outcome["reward"] == pytest.approx(outcome["return"] - marked, abs=1e-5)
        assert player.until("state")["return"] == outcome["return"]

        found = summary(f"{VECTOR} --frames 3 --actions (0.1,1)*2,(0.5,0) -o a.npy")
        assert found["return"] == outcome["return"]
        assert np.array_equal(player.frames(), display(np.load("a.npy")))
        assert np.array_equal(replayed(player.download("bundle.zip"), VECTOR), player.frames())
        assert player.do("reset")["return"] == 0
        player.hold("3")
        assert "a vector of 2 numbers" in player.until("error")["text"]


def test_a_tap_counts_for_one_step_and_a_config_may_name_its_keys():
    make_vector_model()
    config = Path("../vector/config.yaml")
    config.write_text(config.read_text() + 'actions: {idle: "(0,1)", keys: {KeyZ: "(1,1)"}}\n')
    with serving(FAST) as server:
        player = server.join_paused()
        assert player.hello["keys"] == [{"code": "KeyZ", "action": [1, 1]}]
        player.step()
        player.hold("(1,1)")
        player.step(2, "(0,1)")
        assert script(player) == ["(0,1)", "(1,1)", "(0,1)"]


def test_the_world_pauses_once_when_its_episode_ends():
    make_vector_model(end_logit=30)
    with serving(FAST) as server:
        player = server.join()
        state = player.until("state", paused=True)
        assert state["frame"] == 1 and state["terminated"]
        assert "episode has ended" in player.notices[0]
        player.do("pause", paused=False)
        assert player.until("outcome", frame=4)["return"] == state["return"]
        assert len(player.notices) == 1
