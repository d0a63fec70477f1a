"""Our own architecture options, and --dump-attention."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from program import DEVICE, ROOT, TINY, call, error, inspect, refused, render, run, summary

ORACLE = ROOT / "tests/data/oracle"
RETENTION = f"--config {ORACLE}/retention/config.yaml"


@pytest.mark.parametrize("name", ["retention", "retention-causal", "neox-sinks", "alibi"])
def test_resuming_and_converting_keep_every_bit(name):
    config = ORACLE / name / "config.yaml"
    call("convert", "--config", config, "-o", "converted")
    run(f"--config {config} --frames 20 --cfg 2 -o whole.npy")
    run(f"--config {config} --frames 9 --cfg 2 -o first.npy --save-state state")
    run("--config converted/config.yaml --frames 11 --resume state -o second.npy")
    parts = np.concatenate([np.load("first.npy"), np.load("second.npy")])
    assert parts.tobytes() == np.load("whole.npy").tobytes()
    assert inspect("state")["version"] == (2 if "retention" in name else 1)


def test_a_version_2_state_still_resumes():
    run(f"{RETENTION} --frames 8 -o whole.npy")
    run(f"{RETENTION} --frames 2 -o rest.npy --resume {ROOT}/tests/data/input/retention-v2.state")
    assert error(np.load("rest.npy"), np.load("whole.npy")[6:]) < (
        1e-4 if DEVICE == "cpu" else 3e-2
    )


def test_a_window_that_would_lose_sinks_or_memory_is_refused():
    assert "2 to 4" in refused(f"--config {ORACLE}/neox-sinks/config.yaml --frames 1 --window 1")
    run(f"{RETENTION} --frames 5 -o a.npy --save-state state")
    assert "window" in refused(f"{RETENTION} --frames 1 --resume state --window 1 -o b.npy")


@pytest.mark.parametrize(
    ("entry", "cause"),
    [
        ("retention_layers: [2]", "0 to 1"),
        ("retention_layers: [1, 1]", "twice"),
        ("retention_layers: 1", "list"),
        ("retention_layers: [1]", "Missing: blocks.1.retention"),
        ("retention_mask: shut", "causal"),
        ("sink_frames: 4", "0 to 3"),
        ("prefix_frames: 5", "0 to 4"),
        ("rope_dim: 3", "even"),
        ("stem: cubic", "linear"),
    ],
)
def test_a_bad_option_is_named(entry, cause):
    config = Path("../model/config.yaml")
    config.write_text(config.read_text().replace("model:\n", f"model:\n  {entry}\n", 1))
    assert cause in refused(f"{TINY} --frames 1")


def test_the_room_runs_with_random_weights():
    result = summary(f"bench --config {ROOT}/configs/room.yaml --random-weights --seconds 0")
    assert "retention_layers" in result["model"]


def test_dumped_attention_sums_to_one_over_the_held_frames_and_changes_no_frame():
    plain = render("--frames 6 --cfg 2")
    assert render("--frames 6 --cfg 2 --dump-attention shares.npy").tobytes() == plain.tobytes()
    shares = np.load("shares.npy")
    assert shares.shape[:2] == (6, 2) and shares.shape[3] == 4
    np.testing.assert_allclose(shares.sum(-1), 1, atol=1e-5)
    for frame, entry in enumerate(shares):
        assert (entry[..., : frame + 1] > 0).all() and (entry[..., frame + 1 :] == 0).all()


def test_dumped_attention_skips_retention_and_is_the_same_in_a_batch():
    shutil.copytree(ORACLE / "retention", "model")
    run("--config model/config.yaml --frames 5 --seed 1 -o a.npy --dump-attention alone.npy")
    assert np.load("alone.npy").shape == (5, 1, 1, 4)
    job = {"output": "{seed}.npy", "dump-attention": "shares{seed}.npy", "seeds": [0, 1, 2]}
    Path("jobs.yaml").write_text(json.dumps({"config": "model/config.yaml", "jobs": [job]}))
    run("batch jobs.yaml --frames 5")
    assert Path("shares1.npy").read_bytes() == Path("alone.npy").read_bytes()
    assert "a.npy" in refused(f"{TINY} --frames 1 -o a.npy --dump-attention a.npy")
