"""--init, --val, --keep-every, the log, and the checkpoints of earlier releases."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from program import contents, inspect, run
from test_episodes import STORED, save
from worldgen_train.weights import read_state_dict

WORDS = "--data data --keep-every 2 --steps 5"


def weights(folder):
    return read_state_dict(Path(folder, "model.safetensors"))


def log(folder):
    return [json.loads(line) for line in Path(folder, "log.jsonl").read_text().splitlines()]


def test_kept_models_run_and_the_log_has_their_held_out_loss(train, monkeypatch):
    monkeypatch.setattr("worldgen_train.loop.LOG_SECONDS", float("inf"))
    for name, steps in (("held-out", 8), ("other", 9), ("data", 7)):
        save("a", steps)
        Path("data").rename(name)
    assert "held out" in train(f"{WORDS} --val held-out -o run")
    assert [entry["step"] for entry in log("run")] == [2, 4, 5]
    assert all(set(entry) == {"step", "seconds", "loss", "val_loss"} for entry in log("run"))
    kept = sorted(Path("run").glob("step-*"))
    assert [folder.name for folder in kept] == ["step-000002", "step-000004"]
    assert len({contents(folder)["model.safetensors"] for folder in [*kept, "run"]}) == 3
    run("--config run/step-000002/config.yaml --frames 1 -o out.npy")

    train(f"{WORDS} --val other -o other-run")
    train("--data data --steps 5 -o plain")
    assert log("other-run")[0]["val_loss"] != log("run")[0]["val_loss"]
    assert contents("plain")["model.safetensors"] == contents("run")["model.safetensors"]
    train(f"{WORDS} --steps 6 -o run")
    assert [entry["step"] for entry in log("run")] == [2, 4, 5, 6]


def test_held_out_data_must_fit_the_model(train):
    save("a", actions=np.full(7, 3))
    Path("data").rename("held-out")
    save("a")
    assert "has action 3" in train("--data data --val held-out -o run", status=2)
    assert "does not exist" in train("--data data --val missing -o run", status=2)


def test_init_takes_a_runs_shape_and_weights_and_adds_what_is_new(train, trainer):
    save("a", rewards=None)
    train("--data data -o first")
    save("a", actions=np.arange(7) % 5)
    words = "--data data --init first -o second --steps 1 --batch 1 --rate 1e-9 --sample-frames 0"
    assert "no reward_head" in trainer([*words.split(), "--device=cpu", "--seed=1"], 0)
    first, second = weights("first"), weights("second")
    assert second["action_emb.weight"].shape == (5, 16)
    for name, tensor in first.items():
        assert torch.allclose(second[name][: len(tensor)], tensor, atol=1e-6), name
    assert inspect("second/config.yaml")["reward_head"]


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        ("--init missing.pt", "does not exist"),
        ("--init data/a.npz", "not a whole checkpoint"),
        ("--init first/config.yaml", "not a whole checkpoint"),
        ("--init first/resume.pt", "not a whole checkpoint"),
        ("--init first --set n_blocks=3", "has nothing as blocks.2"),
        ("--init first --set n_blocks=1", "this model has nothing"),
    ],
)
def test_a_wrong_init_is_named(train, words, cause):
    save("a")
    train("--data data -o first --steps 1")
    assert cause in train(f"--data data -o run {words}", status=2)
    assert not Path("run").exists()


def test_a_checkpoint_from_before_vectors_and_rewards_resumes(train):
    Path("data").mkdir()
    np.save("data/frames.npy", np.arange(8 * 8 * 8 * 3).reshape(8, 8, 8, 3).astype(np.uint8))
    np.save("data/actions.npy", np.arange(8) % 3)
    Path("run").mkdir()
    shutil.copy(STORED / "resume.pt", "run")
    words = "--data data --set d_model=8 --set n_blocks=1 --set T=8 -o run --steps 4 --rate 1e-9"
    assert "resuming after step 3" in train(words)
    stored = torch.load(STORED / "resume.pt", weights_only=True)["learner"]["weights"]
    for name, tensor in weights("run").items():
        assert torch.allclose(tensor, stored[name], rtol=2**-8, atol=1e-6), name
    run("--config run/config.yaml --frames 1 -o out.npy")
