"""`worldgen models` and `pull`, and running from the hub's cache, with tiny models in its files."""

import json
import os
import re
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import hub_cache
import numpy as np
import pytest
from hub_cache import store
from program import GOLDEN, PROGRAM, ROOT, TIMEOUT, call, inspect, refused, run, summary

DATA = ROOT / "tests/data"
WAYPOINT, WAN, GAME = DATA / "waypoint", DATA / "wan", DATA / "matrix_game"
VAE = "vae/diffusion_pytorch_model.safetensors"
SMALL, LARGE = "Overworld/Waypoint-1.5-1B-360P", "Overworld/Waypoint-1.5-1B"
TAEHV, BASE = "Overworld-Models/taehv1_5", "Wan-AI/Wan2.1-T2V-1.3B"
LONGLIVE, SKYWORK = "Efficient-Large-Model/LongLive-1.3B", "Skywork/Matrix-Game-2.0"
PINS = {
    SMALL: "35acd20e649fe79c1c1002df456696408547202d",
    TAEHV: "a0253886b13b9c4c3bd224bd479be03f5988a3df",
}
UNIVERSAL = "base_distilled_model/base_distill.safetensors"
TEMPLE_RUN = "templerun_distilled_model/templerun_7dim_onlykey.safetensors"
CLIP = "models_clip_open-clip-xlm-roberta-large-vit-huge-14.pth"


def files(folder, *names):
    return {name: folder / name for name in names}


HUB = {
    SMALL: files(WAYPOINT, "config.yaml", "model.safetensors"),
    LARGE: files(WAYPOINT, "config.yaml", "model.safetensors", VAE),
    TAEHV: {"taehv1_5.pth": WAYPOINT / VAE},
    BASE: files(
        WAN, "models_t5_umt5-xxl-enc-bf16.pth", "google/umt5-xxl/tokenizer.json", "Wan2.1_VAE.pth"
    ),
    LONGLIVE: files(WAN, "models/longlive_base.pt", "models/lora.pt"),
    "gdhe17/Self-Forcing": {"checkpoints/self_forcing_dmd.pt": WAN / "models/longlive_base.pt"},
    "zhuhz22/Causal-Forcing": {"chunkwise/causal_forcing.pt": WAN / "models/longlive_base.pt"},
    SKYWORK: files(GAME, UNIVERSAL, TEMPLE_RUN, CLIP, "Wan2.1_VAE.pth"),
    "someone/waypoint": files(WAYPOINT, "config.yaml", "model.safetensors"),
    "someone/pong": files(GOLDEN / "dit-rope", "config.yaml", "model.pt", "noise.npy"),
}
TEXT = "--size 16x16 --text fox"
PICTURE = f"--size 16x16 --prompt {GAME}/image.png"


@pytest.fixture(autouse=True)
def cache(folder, monkeypatch):
    """Empty, with the stand-in for the client on the PATH."""
    for repository, its_files in HUB.items():
        for name, source in its_files.items():
            link = folder.parent / "hub" / repository / name
            link.parent.mkdir(parents=True, exist_ok=True)
            link.symlink_to(source)
    client = folder.parent / "hub/hf"
    client.write_text(f'#!/bin/sh\nexec "{sys.executable}" -BS "{hub_cache.__file__}" "$@"\n')
    client.chmod(0o755)
    monkeypatch.setenv("PATH", str(client.parent), prepend=":")
    monkeypatch.setenv("HUB_FILES", str(client.parent))
    monkeypatch.setenv("HF_HUB_CACHE", str(folder.parent / "cache"))
    return folder.parent / "cache"


def downloads():
    calls = Path("../hub/calls")
    return list(map(json.loads, calls.read_text().splitlines())) if calls.exists() else []


def listed():
    return {model["name"]: model for model in json.loads(call("models", "--json"))["models"]}


def frames(words):
    run(f"--frames 5 -o ../frames.npy {words}")
    return np.load("../frames.npy")


def advice(words):
    """The arguments of the command that a refusal gives."""
    return re.search("`worldgen (pull [^`]+)`", refused(f"--frames 1 {words}"))[1].split()


def test_the_list_is_the_manuals_table_and_the_bundled_configs():
    assert call("--print", "models") in (ROOT / "docs/published.md").read_text()
    assert set(listed()) == set(call("--print", "configs").split()) - {"pong-pilot"}
    assert [name for name, model in listed().items() if model["here"]] == ["pong", "room"]
    assert [name for name, model in listed().items() if model["tried"]] == ["pong", "room"]


def test_pull_asks_for_just_the_needed_files_at_their_pinned_revisions():
    result = json.loads(call("pull", "waypoint-1.5-360p", "--json"))
    assert [Path(path).parent.name for path in result["files"]].count(PINS[SMALL]) == 2
    call("pull", SMALL)  # which is here, and cannot have changed
    assert downloads() == [
        [SMALL, PINS[SMALL], ["config.yaml", "model.safetensors"]],
        [TAEHV, PINS[TAEHV], ["taehv1_5.pth"]],
    ]
    call("pull", "self-forcing")
    table = call("models")
    for row in "waypoint-1.5-360p +yes", "waypoint-1.5-720p +no", "longlive +partly":
        assert re.search(row, table)


@pytest.mark.parametrize(
    ("name", "options", "local"),
    [
        ("waypoint-1.5-360p", "", f"{WAYPOINT}/config.yaml"),
        (LARGE, "", str(WAYPOINT)),
        ("someone/waypoint", "", str(WAYPOINT)),
        ("someone/pong", "", "../model"),
        ("longlive", TEXT, f"longlive --model-dir {WAN}"),
        ("gdhe17/Self-Forcing", TEXT, f"self-forcing --weights {WAN}/models/longlive_base.pt"),
        ("causal-forcing", TEXT, f"causal-forcing --weights {WAN}/models/longlive_base.pt"),
        ("matrix-game", PICTURE, f"matrix-game --model-dir {GAME}"),
        (f"{SKYWORK}/templerun_distilled_model", PICTURE, f"{GAME}/templerun_distilled_model"),
    ],
)
def test_the_command_in_the_refusal_makes_the_model_run(name, options, local):
    expected = frames(f"--config {local} {options}")
    pull = advice(f"--config {name} {options}")
    assert downloads() == []
    call(*pull)
    calls = downloads()
    assert np.array_equal(frames(f"--config {name} {options}"), expected)
    assert inspect(name)["weights_found"] and downloads() == calls
    assert not list(Path("../cache").rglob("noise.npy"))


@pytest.mark.parametrize("published_as", ["model.pt", "pong_dit.pt"])
def test_toy_wms_checkpoint_is_found_under_either_name(published_as):
    assert advice("--config toy-wm-dit") == ["pull", "toy-wm-dit"]
    call("convert", "--config", "toy-wm-dit", "--random-weights", "-o", "../hub/chrisxx/pong")
    Path("../hub/chrisxx/pong/model.safetensors").rename(f"../hub/chrisxx/pong/{published_as}")
    call("pull", "chrisxx/pong")
    run("--config toy-wm-dit --frames 2 --steps 1 --save-actions actions.csv -o a.npy")
    assert Path("actions.csv").read_text().split()[1:] == ["0,0", "1,1"]


def test_a_missing_companion_has_its_own_advice(cache):
    store(cache, SMALL, HUB[SMALL])
    assert advice(f"--config {SMALL}") == ["pull", TAEHV]
    call("pull", TAEHV)
    shutil.copytree(f"../hub/{SMALL}", "download")
    assert np.array_equal(frames("--config download"), frames(f"--config {WAYPOINT}"))

    store(cache, LONGLIVE, HUB[LONGLIVE])
    assert advice("--config longlive") == ["pull", "longlive"]
    shutil.copy(ROOT / "configs/longlive.yaml", "mine.yaml")
    for _ in HUB[BASE]:
        call(*advice("--config mine.yaml"))
    assert np.array_equal(
        frames(f"--config mine.yaml {TEXT}"), frames(f"--config ../hub/{LONGLIVE} {TEXT}")
    )
    message = refused("--config longlive --decoder tiny --frames 1")
    assert "github.com/madebyollin/taehv into the working directory" in message
    shutil.copy(WAN / "taew2_1.pth", ".")
    frames(f"--config longlive --decoder tiny {TEXT}")


def test_the_pinned_revision_beats_main_and_a_path_beats_both(cache):
    store(cache, TAEHV, HUB[TAEHV])
    main = store(cache, SMALL, HUB[SMALL])
    pinned = store(cache, SMALL, files(WAYPOINT, "config.yaml"), PINS[SMALL])  # still arriving
    assert Path(inspect(SMALL)["checkpoint"]).parent == main
    store(cache, SMALL, HUB[SMALL], PINS[SMALL])
    assert Path(inspect(SMALL)["checkpoint"]).parent == pinned
    for name in SMALL, "waypoint-1.5-360p":
        shutil.copytree("../model", name)
        assert inspect(name)["model"].startswith("dit")


def test_a_jobs_file_takes_a_repository_too(cache):
    store(cache, "someone/pong", HUB["someone/pong"])
    Path("jobs").mkdir()
    Path("jobs/a.yaml").write_text("config: someone/pong\njobs: [{output: a.npy, frames: 5}]")
    run("batch jobs/a.yaml")
    assert np.array_equal(np.load("jobs/a.npy"), frames("--config ../model"))


def test_the_cache_is_where_the_client_keeps_it():
    variables = {
        "HF_HUB_CACHE": "",
        "HUGGINGFACE_HUB_CACHE": "",
        "HF_HOME": "/hub",
        "XDG_CACHE_HOME": "/huggingface/hub",
        "HOME": "/.cache/huggingface/hub",
    }
    environment = os.environ | {name: f"/{name}" for name in variables}
    for name, rest in variables.items():
        assert json.loads(call("models", "--json", env=environment))["cache"] == f"/{name}{rest}"
        del environment[name]


def test_bench_needs_nothing_pulled():
    Path("config.json").write_text((WAN / "config.json").read_text())  # which makes the DiT tiny
    words = "bench --config longlive --size 16x16 --decoder tiny --window 6 --seconds 0"
    assert summary(words)["weights"] == "random" and downloads() == []


@pytest.mark.parametrize(
    ("words", "status", "expected"),
    [
        ("longlife", 2, "did you mean longlive?"),
        ("a/b;c", 2, "neither a listed model nor OWNER/REPO"),
        ("../..", 2, "neither a listed model nor OWNER/REPO"),
        ("longlive --file a", 2, "goes with OWNER/REPO"),
        ("someone/pong --file=--token", 2, "within the repository"),
        ("someone/pong --file ../a", 2, "within the repository"),
        ("someone/nothing", 1, "Repository not found"),
        ("matrix-game-gta", 1, "has no gta_distilled_model/gta_keyboard2dim.safetensors"),
    ],
)
def test_a_pull_that_fails_says_why(words, status, expected):
    assert expected in call("pull", *words.split(), status=status)


def test_without_the_client_pull_says_how_to_install_it():
    message = call("pull", "longlive", status=2, env=os.environ | {"PATH": "/nowhere"})
    assert "pip install -U huggingface_hub" in message


def test_stopping_pull_stops_the_client():
    Path("../hub/hf").write_text("#!/bin/sh\necho $$ >&2\nexec sleep 1000\n")
    line = [PROGRAM, "pull", "longlive", "--quiet"]
    with subprocess.Popen(line, stderr=subprocess.PIPE, text=True) as process:
        client = int(process.stderr.readline())
        process.terminate()
        assert process.wait(TIMEOUT) == 128 + signal.SIGTERM
    assert not Path(f"/proc/{client}").exists()
