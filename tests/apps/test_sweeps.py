"""A job's matrix, and grids by key."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from program import ROOT, TINY, call, display, refused, render, run, summary
from test_batch import report, statuses, write_jobs

MODELS = ["../model/config.yaml", "../other/config.yaml"]
CROSS = {"output": "{steps}_{seed}.npy", "matrix": {"steps": [1, 2], "seed": [5, 6, 7]}}


@pytest.fixture
def other():
    call("convert", *TINY.split(), "--random-weights", "-o", "../other")


def outputs():
    return [line["outputs"][0] for line in report()]


def test_a_matrix_crosses_its_keys_and_each_job_equals_the_render_alone(other):
    matrix = {"actions": {"left": "1*2,3", "right": [2, 1]}, "config": MODELS, "cfg": [1.5]}
    write_jobs({"output": "{config}/{actions}_{seed}.npy", "matrix": matrix, "seeds": [3, 4]})
    assert statuses() == ["done"] * 8
    assert outputs()[:3] == ["model/left_3.npy", "model/left_4.npy", "other/left_3.npy"]
    assert report()[7]["matrix"] == {"actions": [2, 1], "config": MODELS[1], "cfg": 1.5}
    words = "--frames 6 --cfg 1.5 --seed 4"
    assert np.array_equal(np.load("model/left_4.npy"), render(f"{words} --actions 1*2,3"))
    expected = render(f"{words} --actions 2,1 --config {MODELS[1]}")
    assert np.array_equal(np.load("other/right_4.npy"), expected)

    assert statuses() == ["skipped"] * 8
    shutil.rmtree("../other")
    call("convert", *TINY.split(), "-o", "../other")
    assert statuses() == ["skipped", "skipped", "done", "done"] * 2
    assert [summary(f"batch jobs.yaml --force --shard {i}/9")["done"] for i in (2, 8)] == [1, 0]


def test_a_key_of_ones_own_pairs_inputs_and_may_choose_the_weights(other):
    for name, action in (("a", 1), ("b", 2)):
        np.save(f"{name}.npy", render(f"--frames 2 --seed {action}"))
        Path(f"{name}.txt").write_text(f"{action}")
    job = {"output": "out/{run}_{clip}.npy", "prompt": "{clip}.npy", "actions": "{clip}.txt"}
    write_jobs(
        {**job, "matrix": {"clip": ["a", "b"], "run": ["other"]}}, config="../{run}/config.yaml"
    )
    run("batch jobs.yaml")
    expected = render(f"--frames 6 --prompt b.npy --actions 2 --config {MODELS[1]}")
    assert np.array_equal(np.load("out/other_b.npy"), expected)


def test_a_flag_or_a_jobs_own_key_narrows_a_default_matrix():
    defaults = {"frames": 2, "window": 2, "matrix": {"steps": [1, 2]}}
    jobs = [
        {"output": "a{steps}.npy"},
        {"output": "b{steps}.npy", "steps": 3},
        {"output": "c{steps}_{window}.npy", "matrix": {"steps": [4], "window": [None, 3]}},
    ]
    write_jobs(*jobs, defaults=defaults)
    run("batch jobs.yaml")
    assert outputs() == ["a1.npy", "a2.npy", "b3.npy", "c4_none.npy", "c4_3.npy"]
    run("batch jobs.yaml --steps 5 --frames 6")
    assert outputs() == ["a5.npy", "b5.npy", "c5_none.npy", "c5_3.npy"]
    assert np.array_equal(np.load("c5_none.npy"), render("--frames 6 --steps 5"))


def test_a_value_cannot_lead_a_path_into_another_folder():
    matrix = {"animal": ["../fox", "..", "100%d {x}"]}
    job = {"output": "out/{animal}/a.npy", "text": "a {animal}", "matrix": matrix, "frames": 1}
    wan = f"{ROOT}/tests/data/wan/cases/clip.yaml"
    write_jobs(job, config=wan, size="48x32")
    run("batch jobs.yaml")
    assert outputs() == ["out/.._fox/a.npy", "out/__/a.npy", "out/100_d _x_/a.npy"]
    run(f"--config {wan} --size 48x32 --frames 1 -o alone.npy --text", "a ../fox")
    assert np.array_equal(np.load("out/.._fox/a.npy"), np.load("alone.npy"))


@pytest.mark.parametrize(
    ("job", "message"),
    [
        ({"matrix": {"steps": [1, 2]}}, "put '{steps}' in the name"),
        ({"matrix": {"stpes": [1]}}, "did you mean 'steps'"),
        ({"matrix": {"steps": []}}, "the list is empty"),
        ({"matrix": {"steps": ["four"]}}, "expected a whole number"),
        ({"matrix": {"steps": {"from": 1, "count": 3}}}, "only seeds take a range"),
        ({"matrix": {"steps": [1]}, "steps": 2}, "keep one"),
        ({"matrix": {"seed": [1]}, "seeds": [2]}, "keep one"),
        ({"matrix": {"batch": [1]}}, "cannot vary"),
        ({"matrix": [1, 2]}, "expected 'key: value' entries"),
        ({"matrix": {"actions": ["jump"]}}, "(actions jump)"),
        ({"matrix": {key: list(range(99)) for key in "abcdefghijklmnopqrst"}}, "may have 100000"),
        ({"matrix": {"seed": {"count": 10**5}, "text": ["a" * 10**4]}}, "64 MiB of text"),
        ({"matrix": {"a": ["1," * 10**5]}, "actions": "{a}" * 10**4}, "64 MiB of text"),
    ],
)
def test_a_bad_matrix_is_refused(job, message):
    write_jobs({"output": "a.npy", **job})
    text = refused("batch jobs.yaml")
    assert "jobs.yaml:" in text and message in text


def grid_frames(*jobs, scale=1, **grid):
    shutil.rmtree("grid", ignore_errors=True)
    write_jobs(*jobs, grid={"output": "grid/%d.png", **grid})
    run(f"batch jobs.yaml --scale {scale}")
    return np.array([np.array(Image.open(path)) for path in sorted(Path("grid").glob("*.png"))])


def tile(frames, row, column):
    return frames[:, 14 * row : 14 * row + 12, 14 * column : 14 * column + 12]


def pixels(path):
    return display(np.load(path))


def test_a_grid_takes_rows_and_columns_by_key():
    frames = grid_frames(CROSS, rows="seed", columns="steps", labels=False)
    assert frames.shape == (6, 40, 26, 3)
    assert np.array_equal(tile(frames, 2, 0), pixels("1_7.npy"))
    assert np.array_equal(tile(frames, 0, 1), pixels("2_5.npy"))
    plain = [{"output": f"{i}.npy", "steps": steps, "seed": i} for i, steps in enumerate([1, 2, 1])]
    frames = grid_frames(*plain, columns="steps", labels=False)
    assert frames.shape == (6, 26, 26, 3)
    assert np.array_equal(tile(frames, 1, 0), pixels("2.npy"))


def test_true_footage_follows_each_rows_prompt():
    for seed, name in enumerate("ab"):
        np.save(f"{name}.npy", render(f"--frames 9 --seed {seed}"))
    matrix = {"prompt": ["a.npy", "b.npy"], "steps": [1, 2]}
    job = {"output": "{prompt}{steps}.npy", "matrix": matrix, "prompt-range": ":2"}
    grid = {"truth": "{prompt}", "labels": False}
    frames = grid_frames(job, rows="prompt", columns="steps", **grid)
    assert np.array_equal(tile(frames, 1, 0), pixels("b.npy")[2:8])
    assert np.array_equal(tile(frames, 1, 2), pixels("b2.npy"))
    frames = grid_frames(job, rows="steps", columns="prompt", truth_from=5, **grid)
    assert np.array_equal(tile(frames, 0, 1), pixels("b.npy")[[5, 6, 7, 8, 8, 8]])


def test_labels_stand_beside_whole_tiles_and_a_change_redraws_the_grid():
    np.save("true.npy", render("--frames 6 --seed 9"))
    frames = grid_frames(CROSS, scale=8, rows="steps", columns="seed", truth="true.npy")
    assert np.array_equal(frames[:, -100:-4:8, -100:-4:8], pixels("2_7.npy"))
    assert np.array_equal(frames[:, -100:-4:8, -400:-304:8], pixels("true.npy"))
    headings = [frames[0, :30, left : left + 96] for left in (-400, -300, -200, -100)]
    assert all(heading.min() < 64 for heading in [*headings, frames[0, -100:, :-400]])
    assert len({heading.tobytes() for heading in headings}) == 4

    def rendered():
        return summary("batch jobs.yaml --scale 8")["batch"] > 0

    assert not rendered()
    np.save("true.npy", render("--frames 6 --seed 8"))
    assert rendered() and not rendered()
    document = json.loads(Path("jobs.yaml").read_text())
    document["grid"] |= {"rows": "seed", "columns": "steps"}
    Path("jobs.yaml").write_text(json.dumps(document))
    assert rendered()


def test_models_of_different_sizes_share_a_grid():
    job = {"output": "{config}.npy", "matrix": {"config": [MODELS[0], "pong"]}, "frames": 1}
    frames = grid_frames(job, columns="config", labels=False)
    assert frames.shape == (1, 32, 66, 3)
    assert np.array_equal(frames[:, :, 34:], pixels("pong.npy"))
    assert abs(frames[:, :, :32].mean() - pixels("model.npy").mean()) < 3


@pytest.mark.parametrize(
    ("grid", "message"),
    [
        ({"rows": "stpes"}, "no job has the key 'stpes'"),
        ({"colums": "steps"}, "did you mean 'columns'"),
        ({"rows": "steps", "columns": "frames"}, "the same row and column"),
        ({"truth": "missing.mp4"}, "missing.mp4"),
        ({"truth": "1_5.npy"}, "true footage"),
        ({"truth": "../model/noise.npy", "truth-from": 999}, "truth-from is 999"),
        ({"rows": "steps", "columns": "seed", "truth": "t{steps}{seed}.npy"}, "each row"),
    ],
)
def test_a_bad_grid_is_refused(grid, message):
    write_jobs(CROSS, grid={"output": "g.gif", **grid})
    assert message in refused("batch jobs.yaml")
