"""Causal Wan, on a tiny model in the published files' forms."""

import json
import os
import resource
import shutil
import zipfile
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from program import (
    DEVICE,
    ROOT,
    SANITIZED,
    TINY,
    call,
    cpu_only,
    display,
    error,
    inspect,
    limited,
    needs_ffmpeg,
    probe,
    refused,
    run,
    summary,
)
from tensor_files import read_tensors, write_tensors

DATA = ROOT / "tests/data/wan"
FIXTURES = ROOT / "tests/data/input"
LEVELS = 1 if DEVICE == "cpu" else 13
ENCODER = "models_t5_umt5-xxl-enc-bf16.pth"
STEPS = "denoising_step_list:\n- 1000\n- 500\nnum_frame_per_block: 3\n"


@pytest.fixture(autouse=True)
def model(folder):
    shutil.copytree(DATA, folder.parent / "wan")


def case(name, decoder="tiny"):
    return f"--config ../wan/cases/{name}.yaml --size 48x32 --decoder {decoder}"


def render(words, *more):
    run(f"{words} -o ../frames.npy", *more)
    return np.load("../frames.npy")


def texts(*words):
    return [part for text in words for part in ("--text", text)]


def files_of(config, *more):
    found = json.loads(call("inspect", config, "--json", *more))["files"]
    return [os.path.relpath(path) for path in found]


@pytest.mark.parametrize(
    ("name", "latents", "decoder"),
    [("lora", 33, "full"), ("switch", 30, "tiny"), ("image", 13, "full"), ("clip", 9, "tiny")],
)
def test_from_text_to_the_originals_last_picture(name, latents, decoder):
    index = json.loads((DATA / "cases.json").read_text())
    inputs, settings = read_tensors(DATA / "inputs.safetensors"), index["cases"][name]
    seeds = settings["seed_pictures"]
    first = (seeds + 3) // 4
    chunks = np.arange(first, latents + 6).reshape(-1, 3) % 24  # with two to spare
    np.save("noise.npy", inputs["noise"][:, chunks].transpose(1, 0, 2, 4, 5, 3))
    np.save("seed.npy", inputs["clip"][:seeds])
    frames = 4 * latents - 3 - seeds
    words = f"{case(name, decoder)} --noise noise.npy --frames {frames}"
    words += " --prompt seed.npy" if seeds else ""
    video = render(words, *texts(*(index["prompts"][i]["text"] for i in settings["prompts"])))
    key = f"{name}.last_{'vae' if decoder == 'full' else 'taew'}"
    expected = read_tensors(DATA / "outputs.safetensors")[key]
    assert video.shape == (frames, 32, 48, 3)
    assert np.abs(display(video[-1]).astype(int) - expected).max() <= LEVELS


def test_noise_is_counted_in_chunks():
    np.save("two.npy", np.zeros((2, 4, 3, 4, 6, 16), np.float32))
    np.save("flat.npy", np.zeros((6, 4, 6, 16), np.float32))
    assert len(render(f"{case('sinks')} --text a --noise two.npy --frames 21")) == 21
    assert "3 chunks" in refused(f"{case('sinks')} --text a --noise two.npy --frames 22")
    message = refused(f"{case('sinks')} --text a --noise flat.npy --frames 1")
    assert "[chunks, 4, 3, 4, 6, 16]" in message


def test_a_text_takes_over_at_the_next_chunk():
    words = f"{case('sinks')} --frames 34 --text fox"
    plain = render(words)
    for frame, boundary in (1, 9), (9, 9), (10, 21), (21, 21), (22, 33):
        changed = render(f"{words} --text river --switch-at {frame}")
        assert np.flatnonzero((changed != plain).any((1, 2, 3)))[0] == boundary
    at_once = render(f"{case('sinks')} --frames 34 --text river --text fox --switch-at 0")
    assert np.array_equal(at_once, plain)


@pytest.mark.parametrize("name", ["switch", "switch_new_sinks", "switch_relative"])
def test_a_resumed_run_goes_on_through_the_configs_switches(name):
    words = f"{case(name, 'full')} --text fox --text river"
    whole = render(f"{words} --frames 100 --save-state whole")
    parts = [render(f"{words} --frames 5 --save-state s")]
    for frames in 16, 48, 31:  # the first two end where a text takes over
        parts.append(render(f"{words} --frames {frames} --resume s --save-state s"))
    assert np.array_equal(np.concatenate(parts), whole)
    assert Path("s").read_bytes() == Path("whole").read_bytes()
    assert inspect("s")["text"] == "river"


def test_a_state_keeps_its_text_unless_it_is_given_another():
    render(f"{case('sinks')} --frames 9 --text fox --save-state s")
    resumed = f"{case('sinks')} --frames 12 --resume s"
    whole = f"{case('sinks')} --frames 21 --text fox"
    assert np.array_equal(render(resumed), render(whole)[9:])
    assert np.array_equal(
        render(f"{resumed} --text dog"), render(f"{whole} --text dog --switch-at 9")[9:]
    )
    assert "another model" in refused(f"{case('sinks', 'full')} --frames 1 --resume s")


def test_a_version_4_state_still_resumes():
    words = "--config ../wan/config.yaml"
    resumed = render(f"{words} --frames 10", "--resume", FIXTURES / "wan-v4.state")
    whole = render(f"{words} --frames 28 --seed 5 --text fox --text river --switch-at 17")
    assert error(resumed, whole[18:]) < (1e-4 if DEVICE == "cpu" else 3e-2)


def test_a_version_2_bundle_still_replays():
    words = "--config ../wan/config.yaml"
    expected = render(f"{words} --size 32x16 --frames 13 --text fox --text river --switch-at 5")
    assert np.array_equal(render(words, "--replay", FIXTURES / "bundle-v2.zip"), expected)


def test_a_clip_of_any_length_seeds_a_video():
    clip = read_tensors(DATA / "inputs.safetensors")["clip"]
    np.save("four.npy", clip[:4])
    np.save("five.npy", clip[[0, 1, 2, 3, 3]])
    words = f"{case('sinks')} --text fox --frames 13"
    assert np.array_equal(
        render(f"{words} --prompt four.npy"), render(f"{words} --prompt five.npy")
    )


def test_jobs_have_texts_of_their_own():
    jobs = {
        "config": "../wan/cases/sinks.yaml",
        "size": "48x32",
        "defaults": {"frames": 25, "switch-at": [9]},
        "jobs": [
            {"output": "a.npy", "text": "a {seed} fox"},
            {"output": "b.npy", "text": ["fox", "river"], "seed": 2},
        ],
    }
    Path("jobs.yaml").write_text(json.dumps(jobs))
    run("batch jobs.yaml")
    words = f"{case('sinks', 'full')} --frames 25"
    assert np.array_equal(np.load("a.npy"), render(words, "--text", "a {seed} fox"))
    second = render(f"{words} --seed 2 --text fox --text river --switch-at 9")
    assert np.array_equal(np.load("b.npy"), second)
    written = Path("a.npy").stat().st_mtime_ns
    Path("jobs.yaml").write_text(json.dumps(jobs).replace("river", "boat"))
    run("batch jobs.yaml")
    assert Path("a.npy").stat().st_mtime_ns == written
    assert not np.array_equal(np.load("b.npy"), second)


def test_steps_that_are_large_enough_to_be_pinned_reach_their_own_jobs():
    lengths = {1: 9, 2: 33, 3: 22}
    jobs = {
        "config": "../wan/cases/sinks.yaml",
        "size": "128x96",
        "decoder": "tiny",
        "defaults": {"text": "fox", "scale": 1},
        "jobs": [{"output": f"{s}-%02d.png", "seed": s, "frames": n} for s, n in lengths.items()],
    }
    Path("jobs.yaml").write_text(json.dumps(jobs))
    run("batch jobs.yaml --batch 2")
    words = "--config ../wan/cases/sinks.yaml --size 128x96 --decoder tiny --text fox"
    for seed, frames in lengths.items():
        pictures = [np.asarray(Image.open(path)) for path in sorted(Path().glob(f"{seed}-*.png"))]
        assert np.array_equal(pictures, display(render(f"{words} --seed {seed} --frames {frames}")))


@needs_ffmpeg
def test_a_clean_run_gives_video_at_16_frames_a_second_and_no_warning():
    assert not run(f"{case('lora')} --text fox --frames 10 --quiet -o a.mp4").stderr
    stream = probe("a.mp4")
    assert (stream["nb_read_frames"], stream["r_frame_rate"]) == ("10", "16/1")


def test_warnings_about_text():
    def warning(*more):
        return run(f"{case('sinks')} --frames 2 --quiet -o a.npy", *more).stderr

    assert "longer than 512 tokens" in warning("--text", "the fox " * 300)
    assert "no --text" in warning()
    assert "never used" in warning(*texts("a", "b"), "--switch-at", 2)
    assert not warning("--text", "")


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        ("--size 50x32", "multiples of 16"),
        ("--size 48", "832x480"),
        ("--text b", "needs a frame in --switch-at"),
        ("--switch-at 5", "needs a frame in --switch-at"),
        ("--text b --text c --switch-at 9,5", "rising order"),
        ("--steps 2", "denoising_step_list"),
        ("--window 5", "6 to 12 latents"),
        ("--model-dir nowhere", "a folder that exists"),
        ("--dump-attention a.npy", "not available"),
        ("--weights ../wan/Wan2.1_VAE.pth", "is not a Wan DiT"),
        ("--weights ../wan/models/lora.pt", "is not a Wan DiT"),
        ("--config ../wan/config.json", "base model"),
    ],
)
def test_a_wrong_option_is_refused_with_its_cause(words, cause):
    assert cause in refused(f"{case('sinks')} --frames 9 --text a {words}")


@pytest.mark.parametrize("words", ["--text fox", "--size 48x32", "--decoder tiny"])
def test_other_models_refuse_wans_options(words):
    assert "this model" in refused(f"{TINY} --frames 1 {words}")


@pytest.mark.parametrize(
    ("name", "wrong", "cause"),
    [
        (ENCODER, "taew2_1.pth", "is not Wan's text encoder"),
        ("Wan2.1_VAE.pth", "taew2_1.pth", "is not the Wan 2.1 VAE"),
        ("taew2_1.pth", "Wan2.1_VAE.pth", "is not the tiny decoder"),
        ("models/lora.pt", "models/longlive_base.pt", "is not a LoRA"),
        ("google/umt5-xxl/tokenizer.json", "config.json", "is not a tokenizer.json"),
    ],
)
def test_a_wrong_or_missing_file_is_named(name, wrong, cause):
    words = f"{case('lora', 'tiny' if 'taew' in name else 'full')} --frames 1 --text a"
    shutil.copy(DATA / wrong, f"../wan/{name}")
    assert f"{name}: {cause}" in refused(words)
    Path(f"../wan/{name}").unlink()
    message = refused(words)
    assert Path(name).name in message and "--model-dir" in message


def test_the_tiny_decoder_needs_the_vae_only_for_a_picture():
    words = f"{case('sinks')} --frames 9 --text a"
    expected = render(f"{words} --save-state s")
    Path("../wan/Wan2.1_VAE.pth").unlink()
    assert np.array_equal(render(words), expected)
    render(f"{words} --resume s")
    np.save("seed.npy", display(expected))
    assert "Wan2.1_VAE.pth" in refused(f"{words} --prompt seed.npy")


def test_a_base_model_of_another_kind_is_refused():
    config = Path("../wan/config.json")
    config.write_text(config.read_text().replace("t2v", "i2v"))
    assert "only t2v" in refused(f"{case('sinks')} --frames 1 --text a")


def test_files_are_found_in_model_folders_without_their_leading_folders():
    shutil.move("../wan", "base")
    Path("long").mkdir()
    shutil.move("base/models", "long/models")
    Path("project.yaml").write_text(
        STEPS + "generator_ckpt: longlive_models/models/longlive_base.pt # the base\n"
        "lora_ckpt: longlive_models/models/lora.pt\nadapter:\n  rank: 4\n"
        "negative_prompt: '色调艳丽，过曝'\nimage_or_video_shape:\n- 1\n- 21\nlr: 2.0e-06"
    )
    folders = ["--model-dir", "base", "--model-dir", "long"]
    for config in "project.yaml", "longlive":
        files = files_of(config, *folders)
        assert files[0] == "long/models/longlive_base.pt"
        assert {f"base/{ENCODER}", "long/models/lora.pt"} < set(files)
    words = "--config project.yaml --size 16x16 --frames 1 --text a --quiet -o a.npy"
    assert not run(words, *folders).stderr


@pytest.mark.parametrize(
    ("settings", "distilled"),
    [
        ("generator_ckpt: checkpoints/ode_init.pt", "checkpoints/self_forcing_dmd.pt"),
        ("generator_ckpt: checkpoints/chunkwise/causal_ode.pt", "chunkwise/causal_forcing.pt"),
        (
            "generator_ckpt: x/causal_ode.pt\ndenoising_step_list_first_chunk: [1000]",
            "causal-forcing++/chunkwise-2step.pt",
        ),
    ],
)
def test_a_training_start_is_never_taken_for_the_model(settings, distilled):
    Path("train.yaml").write_text(STEPS + settings)
    for name in "ode_init.pt", "causal_ode.pt":
        shutil.copy(DATA / "models/longlive_base.pt", name)
    words = "--config train.yaml --model-dir ../wan --size 16x16 --frames 1 --text a -o ../a.npy"
    assert "where training starts" in refused(words)
    assert "where training starts" in run(f"{words} --weights ode_init.pt").stderr
    Path(distilled).parent.mkdir()
    shutil.copy("ode_init.pt", distilled)
    assert files_of("train.yaml", "--model-dir", "../wan")[0] == distilled


def test_a_converted_model_is_one_file_with_the_same_frames():
    words = "--frames 25 --text fox --text river"
    expected = [
        render(f"{case('switch', kind)} {words} --save-state {kind}") for kind in ("full", "tiny")
    ]
    call("convert", *case("switch", "full").split(), "-o", "one")
    shutil.rmtree("../wan")
    for kind, frames in zip(("full", "tiny"), expected, strict=True):
        converted = f"--config one/config.yaml --decoder {kind}"
        assert np.array_equal(render(f"{converted} {words}"), frames)
        render(f"{converted} --frames 1 --resume {kind}")


def test_int4_stays_close():
    words = [*case("lora").split(), "--quantize", "int4", "--calibration-steps", 5, "--json"]
    report = json.loads(call("convert", *words, "-o", "four"))
    assert report["four_bit_layers"] == 12
    assert 0 < report["error_after"] < report["error_before"]
    frames = render("--config four/config.yaml --frames 21 --text fox")
    assert error(frames, render(f"{case('lora')} --frames 21 --text fox")) < 0.2


def test_nan_in_the_text_encoder_is_named():
    call("convert", *case("sinks").split(), "-o", "one")
    tensors = read_tensors("one/model.safetensors")
    tensors["text_encoder.blocks.1.ffn.fc2.weight"][0, 0] = np.nan
    write_tensors("one/model.safetensors", tensors)
    assert "text encoder" in refused("--config one/config.yaml --frames 1 --text a")


def test_bench_times_a_full_window():
    report = summary(f"bench {case('relative')} --seconds 0 --batch 1,2 --profile")
    assert report["cached_frames"] == 11
    assert [row["batch"] for row in report["results"]] == [1, 2]


@pytest.mark.skipif(SANITIZED, reason="the sanitizers hold freed memory back")
def test_memory_is_flat():
    words = "--config ../wan/config.yaml --text a -o a.npy --frames"
    short, long = (summary(words, frames)["peak_memory_bytes"] for frames in (200, 8000))
    assert long < short + 2**23  # a slow disk lets the output's queue fill


class Sparse:
    """A file that leaves a hole for each large block of zeros."""

    def __init__(self, file):
        self.file = file

    def write(self, data):
        if len(data) > 2**20 and data == bytes(len(data)):
            self.file.seek(len(data), os.SEEK_CUR)
            return len(data)
        return self.file.write(data)

    def __getattr__(self, name):
        return getattr(self.file, name)


@pytest.mark.skipif(SANITIZED, reason="the sanitizers reserve more memory than its limit")
@cpu_only("CUDA reserves more memory than its limit")
def test_a_checkpoint_over_4_gib_is_mapped():
    words = f"{case('sinks')} --frames 9 --text fox --threads 1"
    expected = render(words)
    # Its first storage grows, so the others lie past 4 GiB.
    with (
        zipfile.ZipFile(DATA / ENCODER) as source,
        open(f"../wan/{ENCODER}", "wb") as file,
        zipfile.ZipFile(Sparse(file), "w") as target,
    ):
        for name in source.namelist():
            with target.open(name, "w", force_zip64=True) as member:
                member.write(source.read(name))
                for _ in range(65 if name.endswith("data/0") else 0):
                    member.write(bytes(2**26))
    assert Path(f"../wan/{ENCODER}").stat().st_size > 2**32
    run(f"{words} -o a.npy", **limited(resource.RLIMIT_DATA, 2**30))
    assert np.array_equal(np.load("a.npy"), expected)
