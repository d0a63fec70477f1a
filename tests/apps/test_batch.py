import json
import os
import resource
import shutil
import signal
import subprocess
from pathlib import Path

import numpy as np
import pytest
from program import (
    DEVICE,
    PROGRAM,
    ROOT,
    TIMEOUT,
    TINY,
    contents,
    cpu_only,
    decode,
    display,
    is_writing,
    limited,
    needs_ffmpeg,
    refused,
    render,
    run,
    running,
    summary,
)

SWEEP = {"output": "out/{seed}.npy", "seeds": {"from": 3, "count": 5}}


def write_jobs(*jobs, **top):
    document = {"config": "../model/config.yaml", "defaults": {"frames": 6}, **top, "jobs": jobs}
    Path("jobs.yaml").write_text(json.dumps(document, indent=1))  # JSON is YAML


def report(name="jobs.report.jsonl"):
    lines = map(json.loads, Path(name).read_text().splitlines())
    return sorted(lines, key=lambda line: line["job"])


def statuses(words="", **options):
    run(f"batch jobs.yaml {words}", **options)
    return [line["status"] for line in report()]


def from_scratch():
    """The files of one undisturbed run."""
    shutil.rmtree("out", ignore_errors=True)
    run("batch jobs.yaml")
    return contents("out")


@pytest.mark.parametrize("slots", [1, 3, 64])
def test_each_job_equals_the_same_render_alone(slots, folder):
    np.save("prompt.npy", render("--frames 5 --seed 9 --save-state start"))
    Path("moves.txt").write_text("3\n1\n")
    jobs = [
        {"output": "out/a.mp4", "frames": 40, "seed": 1, "actions": "2*3,3", "fps": 10},
        {"output": "out/b.gif", "frames": 1, "steps": 1, "scale": 3},
        {"output": "out/c.npy", "frames": 9, "cfg": 2, "actions": "moves.txt"},
        {"output": "out/d%d.png", "frames": 3, "prompt": "prompt.npy", "prompt-actions": "1"},
        {"output": "out/e.mkv", "frames": 7, "noise": "../model/noise.npy", "commit": "clean"},
        {"output": "out/f.npy", "frames": 8, "resume": "start", "save-state": "out/f.state"},
        {"output": "out/g.npy", "frames": 8, "resume": "start", "seed": 2, "cfg": 0.5},
        {"output": "out/h.npy", "frames": 8, "resume": "start", "save-actions": "out/h.csv"},
    ]
    write_jobs(*jobs)
    run(f"batch work/jobs.yaml --batch {slots}", cwd=folder.parent)
    together = {name: data for name, data in contents("out").items() if ".worldgen" not in name}
    shutil.rmtree("out")
    Path("out").mkdir()
    for job in jobs:
        run(TINY, *(f"--{key}={value}" for key, value in job.items()))
    assert together == contents("out")


@pytest.mark.parametrize(
    ("job", "message"),
    [
        ({"output": "out/../out/4.npy"}, "also an output of the job at jobs.yaml:"),
        ({"output": "a.npy", "seeds": [1, 2]}, "put {seed} in the name"),
        ({"output": "out/4.npy/a.npy"}, "also the folder of an output"),
        ({"output": "a.npy", "steps": "four"}, "steps: expected a whole number"),
        ({"output": "a.npy", "actions": "jump"}, "jump"),
        ({"output": "a.npy", "prompt": "missing.png"}, "missing.png"),
        ({"output": "a.npy", "seed": 1, "seeds": [2]}, "not both"),
        ({"output": "a{seed}.npy", "seeds": {"count": 10**18}}, "count"),
        ({"output": "a{seed}.npy"}, "needs the job to have a seed"),
        ({"output": "a.npy", "window": 2}, "top of the file"),
        ({"output": "a.npy", "save-actions": "jobs.yaml"}, "also the jobs file"),
        ({"output": "jobs.yaml/a.npy"}, "cannot write"),
        ({"output": "-"}, "standard output"),
        ({"seed": 1}, "writes nothing"),
    ],
)
def test_the_whole_file_is_checked_first(job, message):
    write_jobs(SWEEP, job)
    text = refused("batch jobs.yaml")
    assert "jobs.yaml:" in text and message in text


@pytest.mark.parametrize("entry", ["actions: 1*2,3*2", "cfg: 1,5"])
def test_a_value_that_yaml_splits_at_a_comma_is_refused(entry):
    job = f"{{output: a.npy, frames: 2, {entry}}}"
    Path("jobs.yaml").write_text(f"config: ../model/config.yaml\njobs:\n- {job}\n")
    assert f"jobs.yaml:3: {entry.split()[0]} the comma" in refused("batch jobs.yaml")


def test_flags_beat_the_file_and_their_paths_start_in_the_working_folder():
    Path("sub").mkdir()
    job = "{output: a.npy, frames: 9, steps: 3, cfg: 2}"
    Path("sub/j.yaml").write_text(f"config: missing.yaml\nwindow: 3\ngrid: no.gif\njobs: [{job}]")
    flags = "--frames 5 --steps 1 --steps 2 --window 2"
    run(f"batch sub/j.yaml {TINY} {flags} --grid yes.gif")
    assert np.array_equal(np.load("sub/a.npy"), render(f"{flags} --cfg 2"))
    assert Path("yes.gif").exists() and not Path("sub/no.gif").exists()


def test_a_tilde_is_the_home_folder(folder):
    Path("../moves.txt").write_text("1,3")
    write_jobs({"output": "~/a.npy", "actions": "~/moves.txt"})
    run("batch jobs.yaml", env={**os.environ, "HOME": str(folder.parent)})
    assert np.array_equal(np.load("../a.npy"), render("--frames 6 --actions 1,3"))


def test_a_config_takes_a_tilde_and_refuses_a_split_value(folder):
    text = Path("../model/config.yaml").read_text().replace("model.pt", "~/model/model.pt")
    home = {**os.environ, "HOME": str(folder.parent)}
    Path("c.yaml").write_text(text)
    run("--config c.yaml --frames 1 -o a.npy", env=home)
    Path("c.yaml").write_text(text + "\nsampling: {cfg: 1,5}\n")
    assert "cfg: the comma" in refused("--config c.yaml --frames 1", env=home)


def test_only_a_prompt_folders_images_make_a_job_out_of_date():
    Path("p").mkdir()
    run(f"{TINY} --frames 2 -o p/%d.png")
    write_jobs({"output": "p/a.npy", "prompt": "p"})
    run("batch jobs.yaml")
    Path("p/.DS_Store").write_text("litter")
    assert summary("batch jobs.yaml")["skipped"] == 1
    Path("p/1.png").unlink()
    assert summary("batch jobs.yaml")["done"] == 1


def test_a_file_as_people_save_it():
    text = "Config: ../model/config.yaml\n\nJobs:\n- {Output: a.npy, FRAMES: 2, sede: 1,\n"
    text += "   actions: [1, 3], save_actions: a.csv}\n"
    Path("jobs.yaml").write_text(text, encoding="utf-16", newline="\r\n")
    warning = run("batch jobs.yaml --quiet --frames 3").stderr
    assert "sede" in warning and "seed" in warning
    assert np.array_equal(np.load("a.npy"), render("--frames 3 --actions 1,3"))


def test_one_failing_job_does_not_stop_or_taint_the_rest():
    noise = np.load("../model/noise.npy")
    noise[4] = np.inf
    np.save("noise.npy", noise)
    write_jobs({"output": "out/bad.npy", "noise": "noise.npy"}, SWEEP)
    assert statuses("--batch 2", status=1) == ["failed"] + ["done"] * 5
    assert "frame 4 " in report()[0]["error"]
    files = contents("out")
    write_jobs(SWEEP)
    assert files == from_scratch()


def test_a_rerun_redoes_whatever_changed_and_nothing_else():
    np.save("prompt.npy", render("--frames 2"))
    Path("moves.txt").write_text("1")
    extras = [{}, {}, {}, {}, {"actions": "moves.txt"}, {"prompt": "prompt.npy"}, {}]
    jobs = [{"output": f"out/{i}.npy", **extra} for i, extra in enumerate(extras)]
    write_jobs(*jobs)
    assert statuses() == ["done"] * 7
    litter = [Path("out/6.partial.npy"), Path("out/.6.npy.worldgen-tmp")]
    for path in litter:
        path.write_text("from a stopped run with --force")
    assert statuses() == ["skipped"] * 7
    assert not any(path.exists() for path in litter)

    Path("out/0.npy").unlink()
    os.truncate("out/1.npy", 1000)
    run(f"{TINY} --frames 6 --seed 1 -o out/2.npy")
    jobs[3]["steps"] = 2
    Path("moves.txt").write_text("2")
    np.save("prompt.npy", render("--frames 2 --seed 1"))
    write_jobs(*jobs)
    assert statuses() == ["done"] * 6 + ["skipped"]
    assert contents("out") == from_scratch()
    assert statuses("--force") == ["done"] * 7
    assert statuses("--window 2") == ["done"] * 7


@cpu_only("the stored output is the CPU's")
def test_a_version_1_record_is_still_honoured():
    shutil.copytree(Path(__file__).parent / "record-v1", ".", dirs_exist_ok=True)
    assert statuses() == ["skipped"]


@pytest.mark.parametrize("stop", [signal.SIGKILL, signal.SIGTERM])
def test_a_stopped_run_is_finished_by_the_next(stop):
    def write_with(frames):
        long = {"output": ["out/long.npy", "out/long.mp4"], "steps": 1, "scale": 2}
        write_jobs(SWEEP, {**long, "frames": frames}, {"output": "out/last.npy"})

    def midway():
        return is_writing("out/long.npy") and Path("jobs.report.jsonl").read_text().count("\n") == 5

    write_with(100_000_000)  # so that it cannot end before the signal
    with running("batch jobs.yaml --batch 1", until=midway) as process:
        process.send_signal(stop)
        assert process.wait(TIMEOUT) == (143 if stop == signal.SIGTERM else -stop)
    assert not Path("out/long.npy").exists()
    if stop == signal.SIGTERM:
        assert [line["status"] for line in report()[5:]] == ["interrupted", "not_started"]
        assert len(np.load("out/long.partial.npy")) > 0
    write_with(5)  # less than the stopped run left on disk
    assert statuses() == ["skipped"] * 5 + ["done"] * 2
    assert contents("out") == from_scratch()


def test_a_run_that_ran_out_of_room_is_finished_by_the_next():
    write_jobs({"output": "out/big.npy", "frames": 100}, SWEEP)
    full = limited(resource.RLIMIT_FSIZE, 50_000)
    assert statuses(status=1, **full) == ["failed"] + ["done"] * 5
    assert not list(Path("out").glob("*big*"))
    assert statuses() == ["done"] + ["skipped"] * 5
    assert contents("out") == from_scratch()


def test_the_batch_fits_the_limit_on_open_files():
    write_jobs({"output": "out/{seed}.npy", "seeds": {"count": 300}, "frames": 80, "steps": 1})
    result = summary("batch jobs.yaml --batch 300", **limited(resource.RLIMIT_NOFILE, 200))
    assert result["done"] == 300 and result["batch"] < 100


@needs_ffmpeg
def test_a_grid_tiles_all_jobs_even_those_already_done():
    write_jobs({"output": "out/short.npy", "frames": 2}, {**SWEEP, "seeds": [1, 2]})
    run("batch jobs.yaml --shard 0/2")
    assert statuses("--grid grid.mkv --scale 1 --batch 2") == ["skipped", "done", "skipped"]
    grid = decode("grid.mkv")
    assert grid.shape == (6, 26, 26, 3)
    assert np.array_equal(grid[:, :12, :12], display(np.load("out/short.npy"))[[0, 1, 1, 1, 1, 1]])
    assert np.array_equal(grid[:, :12, 14:], display(np.load("out/1.npy")))
    assert np.array_equal(grid[:, 14:, :12], display(np.load("out/2.npy")))
    assert summary("batch jobs.yaml --grid grid.mkv --scale 1")["batch"] == 0
    assert not list(Path().glob(".*tmp"))


def test_shards_together_give_the_files_of_one_run():
    write_jobs(SWEEP, {"output": "out/a.mp4"})
    done = [summary(f"batch jobs.yaml --shard {index}/4")["done"] for index in range(4)]
    assert done == [2, 2, 1, 1]
    assert [line["job"] for line in report("jobs.report.1-of-4.jsonl")] == [1, 5]
    assert contents("out") == from_scratch()
    for text in ("4/4", "1", "0/0", "a/b"):
        assert "--shard" in refused(f"batch jobs.yaml --shard {text}")


def array(**values):
    return " ".join(f"SLURM_ARRAY_TASK_{key}={value}" for key, value in values.items())


@pytest.mark.parametrize(
    ("variables", "expected"),
    [
        ("SLURM_PROCID=2 SLURM_NTASKS=3 SLURM_LOCALID=1", [2, 3]),
        ("SLURM_PROCID=1 SLURM_NTASKS=8 SLURM_STEP_NUM_TASKS=2", [1, 2]),
        ("SLURM_PROCID=0 SLURM_NTASKS=8 SLURM_JOB_ID=1 ENVIRONMENT=BATCH", [0, 1]),
        (array(ID=5, MIN=1, MAX=7, STEP=2, COUNT=4), [2, 4]),
        (array(ID=1, MIN=0, MAX=2, COUNT=3) + " SLURM_PROCID=1 SLURM_NTASKS=2", [3, 6]),
        ("OMPI_COMM_WORLD_RANK=3 OMPI_COMM_WORLD_SIZE=4 SLURM_PROCID=0 SLURM_NTASKS=2", [3, 4]),
        ("PMI_RANK=1 PMI_SIZE=2", [1, 2]),
        (array(ID=5, MIN=1, MAX=7, STEP=1, COUNT=3), None),
        ("PMI_RANK=2 PMI_SIZE=2", None),
        ("", None),
    ],
)
def test_shard_auto_reads_the_scheduler(variables, expected):
    write_jobs(SWEEP)
    env = {k: v for k, v in os.environ.items() if not k.startswith(("SLURM", "OMPI", "PMI", "MV2"))}
    env.update(word.split("=") for word in variables.split())
    if expected is None:
        assert "--shard auto" in refused("batch jobs.yaml --shard auto", env=env)
    else:
        result = summary("batch jobs.yaml --shard auto", env=env)
        assert [result["shard"], result["shards"]] == expected


@pytest.mark.skipif(not shutil.which("mpirun"), reason="needs mpirun")
@cpu_only("a GPU machine may lack Open MPI")
def test_the_mpirun_script_with_two_ranks():
    def launch():
        env = {
            **os.environ,
            "WORLDGEN": PROGRAM,
            "OMPI_ALLOW_RUN_AS_ROOT": "1",
            "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1",
            "OMPI_MCA_rmaps_base_oversubscribe": "1",
            "PRTE_MCA_rmaps_default_mapping_policy": ":oversubscribe",
        }
        line = [ROOT / "samples/batch_mpirun.sh", "2", "jobs.yaml", *words.split()]
        return subprocess.run(line, env=env, timeout=TIMEOUT, check=False).returncode

    shutil.copy(ROOT / "samples/jobs.yaml", ".")
    words = f"--config {ROOT}/configs/pong.yaml --frames 2 --device {DEVICE}"
    assert launch() == 0
    assert [len(report(f"jobs.report.{rank}-of-2.jsonl")) for rank in (0, 1)] == [5, 4]
    shared = contents("out")
    shutil.rmtree("out")
    run(f"batch jobs.yaml {words}")
    assert shared == contents("out")
    words += " --steps 0"
    assert launch() == 2
