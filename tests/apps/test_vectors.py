"""Actions that are vectors, and a reward head, in each command but play."""

import csv
import json
from pathlib import Path

import numpy as np
import pytest
from program import ROOT, call, inspect, refused, run, summary
from test_batch import report, statuses, write_jobs
from vector_model import VECTOR, make_vector_model

ROWS = np.array([[0.5, 1], [0.5, 1], [-0.25, 0], [1, 2]])
SCRIPT = "(0.5,1)*2,(-0.25,0),(1,2)"


@pytest.fixture(autouse=True)
def model(folder):
    make_vector_model()


def frames(words, *more):
    run(f"{VECTOR} {words} -o ../frames.npy", *more)
    return np.load("../frames.npy")


def saved(path="saved.csv"):
    return list(csv.DictReader(Path(path).read_text().splitlines()))


def played(file):
    """The vectors that a file gives, which must draw no warning."""
    words = f"{VECTOR} --frames 4 -o ../a.npy --quiet --save-actions saved.csv --actions"
    assert run(words, file).stderr == ""
    return [json.loads(f"[{row['action'][1:-1]}]") for row in saved()]


TEXTS = {
    "script": "# a title\n(0.5, 1) * 2\n[-0.25 0]; (1,2e0)",
    "rows": "0.5,1\r\n0.5,1\r\n-0.25,0\r\n1,2\r\n",
    "pandas": ",action_0,action_1,reward\n0,0.5,1.0,7\n1,0.5,1.0,7\n2,-0.25,0.0,7\n3,1.0,2.0,7\n",
    "swapped": "step\taction[1]\taction[0]\n0\t1\t.5\n1\t1\t.5\n2\t0\t-.25\n3\t2\t1\n",
    "named": "Steer,Throttle\n0.5,1\n0.5,1\n-0.25,0\n1,2\n",
    "decimal commas": "action_0;action_1\n0,5;1\n0,5;1\n-0,25;0\n1;2\n",
    "arrays in cells": "step,action\n0,[0.5 1. ]\n1,[0.5 1. ]\n2,[-0.25  0.  ]\n3,[1. 2.]\n",
    "lists in cells": 'action\n"[0.5, 1.0]"\n"[0.5, 1.0]"\n"[-0.25, 0.0]"\n"[1.0, 2.0]"\n',
    "json": json.dumps(ROWS.tolist()),
    "json object": json.dumps({"actions": ROWS.tolist()}),
    "json lines": "\n".join(json.dumps({"action": row, "reward": 1}) for row in ROWS.tolist()),
}


@pytest.mark.parametrize("name", TEXTS)
def test_text_files_read_alike(name):
    Path("a.txt").write_text(TEXTS[name], "utf-8-sig")
    assert played("a.txt") == ROWS.tolist()


def test_numpys_files_read_alike():
    np.save("a.npy", np.asfortranarray(ROWS))
    np.savetxt("a.txt", ROWS)
    np.savetxt("a.csv", ROWS, delimiter=",", header="action_0,action_1")
    for file in ("a.npy", "a.txt", "a.csv"):
        assert played(file) == ROWS.tolist()


def test_a_single_number_needs_no_brackets():
    make_vector_model([-2], [2])
    np.save("flat.npy", ROWS[:, 0])
    np.save("column.npy", ROWS[:, :1])
    np.savetxt("a.txt", ROWS[:, 0])
    Path("a.csv").write_text("step;action\n0;0,5\n1;0,5\n2;-0,25\n3;1\n")
    for given in ("0.5*2,-0.25,1", "flat.npy", "column.npy", "a.txt", "a.csv"):
        assert played(given) == ROWS[:, :1].tolist()


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("(0.5,1)\n(0.5,1,2)", "a.txt:2: expected a vector of 2 numbers"),
        ("up*3", "expected a vector of 2 numbers"),
        ("(nan,1)", "a.txt:1"),
        ("(1e99,1)", "must be finite"),
        ("[[0.5, 1], [0.5]]", "entry 2"),
        ("action_0,action_1\n0.5,\n", "a.txt:2"),
    ],
)
def test_a_bad_vector_is_refused(text, message):
    Path("a.txt").write_text(text)
    assert message in refused(f"{VECTOR} --frames 2 --actions a.txt")


def test_vectors_count_within_their_bounds():
    at_bounds = frames("--frames 2 --actions (1,2)")
    assert not np.array_equal(frames("--frames 2 --actions (1,1.5)"), at_bounds)
    assert "is clamped" in run(f"{VECTOR} --frames 2 --actions (9,9) -o a.npy").stderr
    assert np.array_equal(np.load("a.npy"), at_bounds)
    assert np.array_equal(frames("--frames 2"), frames("--frames 2 --actions (0,0)"))


def test_saved_actions_have_the_rewards_and_read_back():
    found = summary(f"{VECTOR} --frames 4 --actions {SCRIPT} --save-actions saved.csv -o a.npy")
    assert list(saved()[0]) == ["step", "action", "reward", "end_probability"]
    rewards = [float(row["reward"]) for row in saved()]
    assert len(set(rewards)) == 4 and found["return"] == pytest.approx(sum(rewards))
    assert (found["episode_steps"], found["terminated"]) == (4, False)
    assert np.array_equal(frames("--frames 4 --actions saved.csv"), np.load("a.npy"))


def test_the_return_stops_at_the_episodes_end_but_the_frames_go_on():
    make_vector_model(end_logit=30)
    result = run(f"{VECTOR} --frames 3 --save-actions saved.csv -o a.npy --json")
    found = json.loads(result.stdout)
    assert (found["frames"], found["episode_steps"], found["terminated"]) == (3, 1, True)
    assert found["return"] == pytest.approx(float(saved()[0]["reward"]))
    assert [row["end_probability"] for row in saved()] == ["1"] * 3
    assert "ends the episode" in result.stderr


def test_a_resumed_state_has_the_same_frames_and_rewards():
    whole = frames(f"--frames 7 --cfg 2 --actions {SCRIPT} --save-actions whole.csv")
    frames(f"--frames 3 --cfg 2 --actions {SCRIPT} --save-state state.safetensors")
    rest = frames("--frames 4 --resume state.safetensors --actions (1,2) --save-actions rest.csv")
    assert np.array_equal(rest, whole[3:])
    assert [r["reward"] for r in saved("rest.csv")] == [r["reward"] for r in saved("whole.csv")[3:]]


def test_a_batch_reports_returns_and_notices_a_changed_vector():
    def jobs(second):
        job = {"output": "{actions}.npy", "matrix": {"actions": {"a": "(1,2)", "b": second}}}
        write_jobs(job, config="../vector/config.yaml")

    jobs("(0.5,1)")
    assert statuses() == ["done", "done"]
    alone = summary(f"{VECTOR} --frames 6 --actions (0.5,1) -o ../a.npy")
    assert report()[1]["return"] == alone["return"] != report()[0]["return"]
    jobs("(0.5,1.0001)")
    assert statuses() == ["skipped", "done"]


def test_eval_gives_the_model_each_clips_vectors_and_shuffles_them():
    context = np.random.default_rng(0).uniform(-1, 1, (2, 12, 12, 3)).astype(np.float32)
    np.save("../context.npy", context)
    for seed, steps in enumerate((ROWS, ROWS[::-1])):
        np.save("../first.npy", [[0, 0], steps[0]])
        np.save("../rest.npy", steps[1:])
        words = "--prompt ../context.npy --prompt-actions ../first.npy --actions ../rest.npy"
        future = frames(f"--frames 3 --seed {seed} {words}").clip(-1, 1)
        np.savez(f"{seed}.npz", observations=np.concatenate((context, future)), actions=steps)
    words = f"eval {VECTOR} --data . --context 2 --horizon 3"
    model = summary(words)["models"][0]
    assert model["psnr"] == [100] * 3
    assert model["shuffled_actions"]["changed_clips"] == 2
    assert max(model["shuffled_actions"]["psnr"]) < 100
    np.savez("0.npz", observations=np.zeros((5, 12, 12, 3)), actions=[0, 1, 0, 1])
    assert "this model takes [steps, 2]" in refused(words)


def test_inspect_gives_the_bounds_which_int4_keeps():
    call("convert", *VECTOR.split(), "--quantize", "int4", "--calibration-steps", 2, "-o", "int4")
    for config in ("../vector/config.yaml", "int4/config.yaml"):
        found = inspect(config)
        assert (found["action_low"], found["action_high"]) == ([-1, 0], [1, 2])
        assert found["action_dim"] == 2 and found["reward_head"] and "action_count" not in found


def test_a_pilot_is_refused():
    assert "vector" in refused(f"{VECTOR} --frames 1 --pilot {ROOT}/tests/data/pilot/config.yaml")
