"""convert --quantize int4, and the files that it writes."""

import json
import os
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
    call,
    contents,
    cpu_only,
    error,
    inspect,
    pong_scores,
    refused,
    run,
    runs_pong,
)
from tensor_files import expanded, four_bit_layers, plainly_rounded, read_tensors, write_tensors

DATA = ROOT / "tests/data"
FIXTURE = DATA / "input/converted-v2"
PONG = ROOT / "configs/pong.yaml"
TINY = "../model/config.yaml"
CLOSE = 1e-4 if DEVICE == "cpu" else 3e-2


def quantize(config, *more, folder="int4", steps=8):
    words = ("--quantize", "int4", "--json", *(("--calibration-steps", steps) if steps else ()))
    return json.loads(call("convert", "--config", config, "-o", folder, *words, *more))


def render(config, words, *more):
    run(f"-o ../frames.npy {words} --config", config, *more)
    return np.load("../frames.npy")


def check_against_numpy(folder, group):
    write_tensors("expanded", expanded(read_tensors(folder / "model.safetensors"), group))
    config = folder / "config.yaml"
    expected = render(config, "--frames 4 --weights expanded --device cpu")
    assert error(render(config, "--frames 4"), expected) < CLOSE


@pytest.mark.parametrize(
    ("config", "group", "layers"),
    [(TINY, 64, 10), (TINY, 128, 10), (DATA / "waypoint/config.yaml", 64, 23)],
)
def test_numpy_reads_the_same_model_from_the_file(config, group, layers):
    report = quantize(config, "--group", group)
    check_against_numpy(Path("int4"), group)

    call("convert", "--config", config, "-o", "plain")
    original = read_tensors("plain/model.safetensors")
    unpacked = expanded(read_tensors("int4/model.safetensors"), group)
    assert original.keys() == unpacked.keys()
    changes = [error(unpacked[name], value) for name, value in original.items() if value.any()]
    assert 0.03 < max(changes) < 0.25

    before, after = inspect("plain/model.safetensors"), inspect("int4/model.safetensors")
    assert "worldgen.version=1" in before["metadata"] and "four_bit_layers" not in before
    assert "worldgen.version=2" in after["metadata"]
    assert after["four_bit_layers"] == report["four_bit_layers"] == layers
    assert after["four_bit_groups"][-1] == group
    assert report["bytes_before"] == before["bytes"] > report["bytes_after"] == after["bytes"]
    assert report["fingerprint"] == inspect("int4/config.yaml")["fingerprint"]
    assert 0 < report["error_after"] < report["error_before"]


@pytest.mark.parametrize(
    "case",
    ["golden/dforce-norm-after-rope", "oracle/retention", "oracle/neox-sinks", "oracle/head-66"],
)
def test_other_layouts_stay_near_their_original(case):
    config = DATA / case / "config.yaml"
    report = quantize(config, steps=None)
    assert 0 < report["error_after"] < report["error_before"]
    assert error(render("int4/config.yaml", "--frames 2"), render(config, "--frames 2")) < 0.2


def write_pilot():
    """One for the tiny model, with a block of each kind and random weights."""
    shapes = {"patch_embed": (64, 48), "post_ln": (64,), "lm_head": (3, 64)}
    shapes |= {"blocks.0.attn.qkv": (192, 64), "blocks.0.attn.proj": (64, 64)}
    shapes |= {"blocks.1.retention.inputs": (258, 64), "blocks.1.retention.proj": (64, 64)}
    for block in ("blocks.0.", "blocks.1."):
        shapes |= {block + "ln": (64,), block + "mlp.fc1": (256, 64), block + "mlp.fc2": (64, 256)}
    normal = np.random.default_rng(0).normal
    tensors = {"positions": normal(size=(18, 64)), "wte": normal(size=(3, 64))}
    for name, shape in shapes.items():
        tensors[f"{name}.weight"] = normal(len(shape) == 1, shape[-1] ** -0.5, shape)
        tensors[f"{name}.bias"] = normal(0, 0.1, shape[0])
    write_tensors(
        "pilot.safetensors", {name: value.astype("f4") for name, value in tensors.items()}
    )
    Path("pilot.yaml").write_text(
        "pilot: {width: 12, height: 12, patch_size: 4, frames: 2, horizon: 3, d_model: 64,\n"
        "  n_heads: 2, n_blocks: 2, retention_layers: [1], actions: [1, 2, 3],\n"
        "  checkpoint: pilot.safetensors}\n"
    )


def test_a_pilot_calibrates_on_its_own_play():
    write_pilot()
    report = quantize(TINY, "--pilot", "pilot.yaml", steps=None)
    assert report["four_bit_layers"] == 8
    assert 0 < report["error_after"] < report["error_before"]
    unpacked = expanded(read_tensors("int4/model.safetensors"), 64)
    for name, value in read_tensors("pilot.safetensors").items():
        unpacked[name] = unpacked[name][: len(value)]  # without the padding
        assert error(unpacked[name], value) < 0.25

    def choices(pilot):
        render(TINY, f"--frames 3 --pilot {pilot} --save-actions ../a.csv")
        return np.loadtxt("../a.csv", delimiter=",", skiprows=1)

    write_tensors("pilot.safetensors", unpacked)
    assert np.allclose(choices("int4/config.yaml"), choices("pilot.yaml"), rtol=0, atol=3 * CLOSE)

    copy = json.loads(call("convert", "--pilot", "int4/config.yaml", "-o", "copy", "--json"))
    assert copy["fingerprint"] == report["fingerprint"]
    assert contents("copy") == contents("int4")
    words = ("convert", "--quantize", "int4", "--pilot")
    assert "already" in call(*words, "int4/config.yaml", "-o", "a", "--config", TINY, status=2)
    assert "being converted" in call(*words, "int4/config.yaml", "-o", "int4", status=2)
    assert "sees frames of 12x12" in call(*words, "pilot.yaml", "-o", "a", status=2)


def test_threads_change_no_byte():
    quantize(TINY, "--threads", 1, folder="one")
    quantize(TINY, "--threads", 3, folder="three")
    assert contents("one") == contents("three")


def test_the_report_for_people():
    text = call("convert", "--config", TINY, "-o", "a", "--quantize", "INT4", "--quiet")
    assert "10 layers in groups of 64, calibrated on 128 steps" in text
    assert "MB before" in text and "before calibration" in text
    assert "four bit layers:   10" in call("inspect", "a/config.yaml")


def test_four_bit_weights_are_copied_but_not_quantized_again():
    config = FIXTURE / "config.yaml"
    message = call("convert", "--config", config, "-o", "a", "--quantize", "int4", status=2)
    assert "in four bits already" in message and not list(Path().iterdir())
    call("convert", "--config", config, "-o", "a")
    assert contents("a")["model.safetensors"] == contents(FIXTURE)["model.safetensors"]


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        ("--quantize int8", "int4"),
        ("--quantize int4 --group 32", "64"),
        ("--group 64", "--quantize"),
        ("--quantize int4 --calibration-steps 0", "--calibration-steps"),
        ("--quantize int4 --calibration-steps 100000 -o /dev/null/a", "cannot be made a folder"),
    ],
)
def test_bad_options_are_refused_before_calibration(words, cause):
    assert cause in call("convert", "--config", TINY, "-o", "a", *words.split(), status=2)
    assert not list(Path().iterdir())


@pytest.mark.parametrize(
    ("name", "factor", "cause"),
    [("geglu.down.weight", 1e9, "too large for fp16"), ("geglu.up_proj.bias", 1e30, "NaN")],
)
def test_a_model_that_four_bits_cannot_hold_is_refused(name, factor, cause):
    call("convert", "--config", TINY, "-o", "plain")
    tensors = read_tensors("plain/model.safetensors")
    tensors[f"blocks.1.{name}"] = tensors[f"blocks.1.{name}"] * np.float32(factor)
    write_tensors("huge", tensors)
    words = "--weights huge -o a --quantize int4 --calibration-steps 1"
    message = call("convert", "--config", TINY, *words.split(), status=2)
    assert "blocks.1.geglu.down cannot be put in four bits" in message and cause in message
    assert not Path("a").exists()


def test_an_interrupt_keeps_the_earlier_conversion():
    call("convert", "--config", TINY, "-o", "a")
    before = contents()
    words = f"convert --config {TINY} -o a --quantize int4 --calibration-steps 100000".split()
    with subprocess.Popen([PROGRAM, *words], stderr=subprocess.PIPE) as process:
        assert any(b"calibrating" in line for line in process.stderr)
        process.send_signal(signal.SIGINT)
        assert process.wait(TIMEOUT) == 130
    assert contents() == before


def test_version_2_opens_whole():
    assert inspect(FIXTURE / "config.yaml")["fingerprint"] == "963d379470b57e95cf437b05047d490c"
    check_against_numpy(FIXTURE, 64)


@pytest.mark.parametrize(
    ("name", "change", "cause"),
    [
        ("down.qzeros", None, "Missing: blocks.0.geglu.down.qzeros [2, 3]"),
        ("down.input_scales", None, "Missing: blocks.0.geglu.down.input_scales [96]"),
        ("down.qweight", lambda t: t.T, "down.qweight is [3, 96] but the config needs [96, 3]"),
        ("down.qweight", lambda t: t.astype("f4"), "down.qweight is F32; it must be I32"),
        ("down.qzeros", lambda t: t.astype("i8"), "down.qzeros is I64; it must be I32"),
        ("down.scales", lambda t: t.astype("f4"), "down.scales is F32; it must be F16"),
        ("down.scales", lambda t: np.tile(t, (3, 1)), "down.scales is [6, 24]"),
        ("down.scales", lambda t: t[:0], "down.scales is [0, 24]"),
        ("down.scales", lambda t: t + np.inf, "down.scales holds NaN or infinity"),
        ("down.input_scales", np.zeros_like, "scales must be positive"),
        ("up_gate.input_scales", lambda t: 2 * t, "the same group and input_scales"),
        ("down.weight", lambda _: np.zeros((24, 96), "f4"), "Not in this model"),
    ],
)
def test_malformed_tensors_are_named(name, change, cause):
    tensors = read_tensors(FIXTURE / "model.safetensors")
    stored = tensors.pop(f"blocks.0.geglu.{name}", None)
    if change:
        tensors[f"blocks.0.geglu.{name}"] = change(stored)
    write_tensors("bad", tensors)
    assert cause in refused("--frames 1 -o a.npy --weights bad --config", FIXTURE / "config.yaml")
    assert inspect("bad")["four_bit_layers"] == 5


@runs_pong
def test_pong_is_closer_than_with_plain_rounding():
    report = quantize(PONG, steps=24)
    assert report["error_after"] < 0.8 * report["error_before"]

    # Again without the program's own measure or rounding, on frames of the real game.
    tensors = read_tensors(ROOT / "samples/models/pong.safetensors")
    for layer in four_bit_layers(read_tensors("int4/model.safetensors")):
        tensors[f"{layer}.weight"] = plainly_rounded(tensors[f"{layer}.weight"], 64)
    write_tensors("rounded", tensors)
    frames, actions = (np.load(DATA / f"input/true-pong{part}.npy") for part in ("", "-actions"))
    errors = []
    for first in range(0, len(frames) - 4, len(frames) // 4):
        np.save("frames.npy", frames[first : first + 4])
        np.save("actions.npy", actions[first : first + 4])
        words = "--frames 1 --device cpu --prompt frames.npy --prompt-actions actions.npy"
        expected, *results = (
            render(PONG, words, *weights)[-1]
            for weights in ((), ("--weights", "rounded"), ("--weights", "int4/model.safetensors"))
        )
        errors.append([error(result, expected) for result in results])
    rounded, calibrated = np.median(errors, axis=0)
    assert calibrated < 0.8 * rounded, errors


@pytest.mark.skipif("WORLDGEN_RELEASE" not in os.environ, reason="takes minutes; in --release only")
@cpu_only("it is the scores stage")
def test_pong_keeps_its_scores():
    def scores(config):
        runs = (pong_scores(f"--frames 500 --seed {seed} --config", config) for seed in range(4))
        rollouts = [list(each.values()) for each in runs]
        print(config, "ball, motion, control:", np.mean(rollouts, axis=0))
        return np.mean(rollouts, axis=0)

    quantize(PONG, steps=None)
    assert np.abs(scores("int4/config.yaml") - scores(PONG)).max() <= 0.01
