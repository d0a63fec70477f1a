"""What the first user of a model or a GPU gets: `check`, named tensors, and memory estimates."""

import json
import os
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest
from program import DEVICE, PROGRAM, ROOT, TINY, call, refused, run, summary
from tensor_files import read_tensors, write_tensors

DATA = ROOT / "tests/data"
MODELS = {
    "toy-wm": "../model",
    "waypoint": f"{DATA}/waypoint",
    "wan": f"{DATA}/wan",
    "matrix-game": f"{DATA}/matrix_game/config.yaml",
}
NO_CARDS = os.environ | {"CUDA_VISIBLE_DEVICES": ""}

# A driver for CUDA 11.4 with one card, whose cuInit() returns STATUS.
OLD_DRIVER = """
#include <string.h>
int cuInit(unsigned flags) { return STATUS; }
int cuDriverGetVersion(int* version) { *version = 11040; return 0; }
int cuDeviceGetCount(int* count) { *count = 1; return 0; }
int cuDeviceGet(int* device, int index) { *device = index; return 0; }
int cuDeviceGetName(char* name, int size, int device) { strcpy(name, "Made-up GPU"); return 0; }
"""


def with_old_driver(status=0):
    line = ["cc", "-shared", "-fPIC", f"-DSTATUS={status}", "-xc", "-", "-o", "../libcuda.so.1"]
    subprocess.run(line, input=OLD_DRIVER, text=True, check=True)
    folders = f"{Path('..').resolve()}:{os.environ.get('LD_LIBRARY_PATH', '/nowhere')}"
    return os.environ | {"LD_LIBRARY_PATH": folders}


@pytest.mark.parametrize("family", MODELS)
def test_check_compares_two_steps_of_each_family(family):
    found = summary(f"check --config {MODELS[family]}")
    assert found["passed"] and len(found["difference"]) == 2
    assert found["tested"].startswith(DEVICE) and found["reference"].startswith("cpu")
    if DEVICE == "cpu":
        assert found["difference"] == [0, 0] and "no GPU was compared" in found["result"]
    else:
        assert min(found["difference"]) > 0
        words = f"check --config {MODELS[family]} --tolerance 0"
        assert "differ from the CPU's" in run(words, status=1).stderr


def test_check_fails_on_frames_that_are_not_finite():
    call("convert", *TINY.split(), "-o", "big")
    tensors = read_tensors("big/model.safetensors")
    write_tensors("big/model.safetensors", {name: 1e30 * t for name, t in tensors.items()})
    found = summary("check --config big --frames 1", status=1)
    assert not found["passed"] and "NaN" in found["error"]


def test_without_a_gpu_check_describes_the_machine_and_compares_nothing():
    result = run(f"check {TINY} --device auto", status=1, env=NO_CARDS)
    lines = dict(line.split(maxsplit=1) for line in result.stdout.decode().splitlines())
    assert lines["worldgen"].startswith(call("--version").removeprefix("worldgen ").strip())
    assert os.uname().release in lines["system"] and lines["gpu"] == "none"
    assert {"processor", "ffmpeg", "driver", "cuda", "model", "weights"} < set(lines)
    assert lines["passed"] == "no" and "difference" not in lines
    assert "could not compare a GPU with the CPU" in result.stderr
    assert "warning" not in run(f"{TINY} --frames 1 --device auto", env=NO_CARDS).stderr


@pytest.mark.parametrize(("status", "remedy"), [(0, "update the driver"), (803, "reboot")])
def test_a_gpu_that_cannot_be_used_is_a_warning_with_its_remedy(status, remedy):
    environment = with_old_driver(status)
    found = summary(f"check {TINY} --device auto", status=1, env=environment)
    if "no CUDA module" in found["cuda"]:
        remedy = "install the CUDA Toolkit"
    assert remedy in found["error"] and "11.4" in found["driver"]
    assert found["gpu"].startswith("present" if status else "Made-up GPU")
    message = run(f"{TINY} --frames 1 --device auto --quiet", env=environment).stderr
    assert message.startswith("warning: this machine has a GPU") and remedy in message
    assert run(f"{TINY} --frames 1 --device cpu --quiet", env=environment).stderr == ""


def test_a_program_without_its_cuda_module_asks_for_the_toolkit():
    line = [shutil.copy(PROGRAM, "."), *TINY.split(), "--frames", "1", "--quiet"]
    result = subprocess.run(line, env=with_old_driver(), capture_output=True, text=True, check=True)
    assert "has a GPU" in result.stderr and "install the CUDA Toolkit" in result.stderr


@pytest.mark.parametrize(
    ("family", "names"),
    [
        ("toy-wm", ["blocks.1.geglu.down.weight"]),
        ("waypoint", ["transformer.blocks.1.dit_mlp.fc2.weight", "vae.decoder.3.conv.2.weight"]),
        ("wan", ["blocks.1.self_attn.o.weight", "vae.conv2.weight"]),
        ("matrix-game", ["blocks.0.action_model.proj_keyboard.weight"]),
    ],
)
def test_a_missing_surplus_or_misshapen_tensor_is_named(family, names):
    call("convert", "--config", MODELS[family], "-o", "../all")
    good = read_tensors("../all/model.safetensors")
    for name in names:
        for expected, tensors in {
            f"Missing: {name} ": {key: value for key, value in good.items() if key != name},
            f"Not in this model: {name}.more ": good | {f"{name}.more": np.zeros(3, "f4")},
            f"Wrong shape: {name} ": good | {name: good[name][:, 1:]},
        }.items():
            write_tensors("../all/model.safetensors", tensors)
            assert expected in refused("--config ../all --frames 1")


def test_a_wrong_autoencoder_is_named_and_not_the_checkpoint():
    shutil.copytree(MODELS["waypoint"], "../waypoint")
    path = "../waypoint/vae/diffusion_pytorch_model.safetensors"
    write_tensors(path, {k: v for k, v in read_tensors(path).items() if k != "decoder.1.bias"})
    message = refused("--config ../waypoint --frames 1")
    assert f"{path}: is not Waypoint's" in message and "Missing: vae.decoder.1.bias" in message


def estimate(words):
    return json.loads(call("inspect", *words.split(), "--json"))["memory_bytes"]


@pytest.mark.parametrize("options", ["--batch 1", "--batch 5 --cfg 2 --window 8"])
def test_the_estimate_of_memory_is_within_a_tenth_of_what_bench_measures(options):
    result = summary(f"bench --config toy-wm-dit --steps 1 --seconds 0 --window 8 {options}")
    memory = result["results"][0]["memory"]
    measured = sum(memory[f"{part}_bytes"] for part in ("weights", "caches", "scratch"))
    words = f"toy-wm-dit --window 8 --dtype {result['dtype']} {options}"
    assert estimate(words) == pytest.approx(measured, rel=0.1)


@pytest.mark.parametrize(("batch", "megabytes"), [(1, 56), (16, 373), (256, 5442)])
def test_the_estimate_is_within_a_tenth_of_the_h100s_figures(batch, megabytes):
    assert estimate(f"toy-wm-dit --batch {batch}") == pytest.approx(megabytes * 1e6, rel=0.1)


def test_memory_is_refused_where_it_has_no_meaning():
    assert "only bf16" in call("inspect", "room", "--dtype", "fp8", status=2)
    assert "not a world model's config" in call(
        "inspect", "../model/model.pt", "--batch=2", status=2
    )
