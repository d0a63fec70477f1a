"""worldgen eval: its metrics, baselines, families and figures."""

import json
import shutil
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pytest
from metric_cases import SHAPES, clip
from PIL import Image
from program import ROOT, SANITIZED, TINY, call, cpu_only, display, refused, run, summary

DATA = ROOT / "tests/data"
EVAL = f"eval {TINY} --data . --context 2 --horizon 4"
WAYPOINT = f"--config {DATA}/waypoint/config.yaml"
WAN = f"--config {DATA}/wan/cases/clip.yaml --size 48x32 --text fox"
GAME = f"--config {DATA}/matrix_game/base_distilled_model --size 48x32"


def noise(*shape):
    return np.random.default_rng(0).integers(0, 256, shape, np.uint8)


def save_clips(count=3, frames=6):
    clips = noise(count, frames, 12, 12, 3)
    actions = np.random.default_rng(1).integers(0, 4, (count, frames))
    np.save("frames.npy", clips)
    np.save("actions.npy", actions)
    return clips, actions


def psnr(values, pixels):
    errors = (np.clip(values, -1, 1).astype(float) / 2 + 0.5 - pixels / 255) ** 2
    return -10 * np.log10(errors.mean((-3, -2, -1)))


def continued(words, context, *more):
    np.save("../context.npy", context)
    run(f"{words} --prompt ../context.npy -o ../future.npy", *more)
    return np.load("../future.npy")


def script(actions):
    return ",".join(map(str, actions))


def reshaped(height, width, channels=3):
    """A config for random weights, with frames of this shape."""
    model = {"model_id": "dit", "height": height, "width": width, "in_channels": channels}
    model |= {"patch_size": 4, "d_model": 16, "n_heads": 2, "n_blocks": 1, "n_window": 4, "T": 1000}
    Path("../shape.yaml").write_text(json.dumps({"model": model}))
    call("convert", "--config", "../shape.yaml", "--random-weights", "-o", "../shaped")
    return "../shaped/config.yaml"


@pytest.mark.parametrize("case", range(len(SHAPES)))
def test_the_metrics_agree_with_scikit_image(case):
    np.savez("a.npz", observations=clip(SHAPES[case]), actions=[0] * 6)
    found = summary("eval --data a.npz --context 1 --horizon 6 --config", reshaped(*SHAPES[case]))
    expected = json.loads((DATA / "metrics.json").read_text())["scores"][case]
    for metric in ("psnr", "ssim"):
        assert found["copy_last"][metric] == pytest.approx(expected[metric], abs=1e-4)


def test_scores_are_those_of_the_same_renders():
    clips, actions = save_clips(2)

    def scores(donors):
        futures = [
            continued(
                f"{TINY} --frames 4 --steps 2 --seed {7 + i} --actions {script(actions[j, 2:])}",
                clips[i, :2],
                f"--prompt-actions={script(actions[i, :2])}",
            )
            for i, j in enumerate(donors)
        ]
        return psnr(np.array(futures), clips[:, 2:])

    found = summary(f"{EVAL} --seed 7 --steps 2")
    model, own, swapped = found["models"][0], scores([0, 1]), scores([1, 0])
    copied = psnr(clips[:, 1:2] / 127.5 - 1, clips[:, 2:])
    assert model["psnr"] == pytest.approx(own.mean(0), abs=1e-4)
    assert model["shuffled_actions"]["psnr"] == pytest.approx(swapped.mean(0), abs=1e-4)
    assert found["copy_last"]["psnr"] == pytest.approx(copied.mean(0), abs=1e-4)
    assert model["over_copy_last"]["psnr"] == pytest.approx((own - copied).mean(0), abs=1e-4)
    margin = 12.7062047 * own.std(0, ddof=1) / np.sqrt(2)  # Student's t, one degree of freedom
    interval = np.stack([own.mean(0) - margin, own.mean(0) + margin], 1)
    assert np.allclose(model["psnr_interval"], interval, atol=1e-3)


def test_a_model_is_perfect_on_its_own_rollouts_but_not_under_other_actions():
    context = noise(2, 12, 12, 3) / np.float32(127.5) - 1
    words = f"{TINY} --frames 4 --prompt-actions 1"
    futures = [continued(f"{words} --seed {i} --actions {i}", context) for i in range(4)]
    np.save("frames.npy", [np.concatenate([context, future]) for future in futures])
    np.save("actions.npy", [[1, 1, i, i, i, i] for i in range(4)])
    model = summary(EVAL)["models"][0]
    assert model["psnr"] == [100] * 4 and model["ssim"] == [1] * 4
    assert model["shuffled_actions"]["changed_clips"] == 4
    assert max(model["shuffled_actions"]["psnr"]) < 60
    verdict = run(EVAL).stdout.decode().splitlines()[-1]
    assert "beats copying the last frame" in verdict and "beats shuffled actions" in verdict


def test_neither_the_batch_nor_other_models_change_a_score():
    save_clips(5)
    call("convert", *TINY.split(), "--random-weights", "-o", "../other")
    alone = summary(f"{EVAL} --batch 1 --threads 1")["models"][0]
    both = summary(f"{EVAL} --batch 3 --config ../other/config.yaml")["models"]
    assert both[0] == alone and both[1]["psnr"] != alone["psnr"]
    assert [model["name"] for model in both] == ["model", "other"]
    by_weights = summary(f"{EVAL} --weights ../model/model.pt --weights ../other/model.safetensors")
    assert [model["psnr"] for model in by_weights["models"]] == [model["psnr"] for model in both]


@pytest.mark.skipif(SANITIZED, reason="sanitizers hold on to freed memory")
def test_memory_does_not_grow_with_the_clips():
    def peak(clips):
        frames = np.zeros((2 * clips, 96, 96, 3), np.uint8)
        np.savez_compressed("a.npz", observations=frames, actions=np.arange(2 * clips - 1) % 3)
        words = f"eval {TINY} --data . --context 1 --horizon 1 --steps 1 --batch 4 --device cpu"
        found = summary(words)
        assert found["clips"] == clips and found["models"][0]["shuffled_actions"]["changed_clips"]
        return found["peak_memory_bytes"]

    assert peak(1100) - peak(16) < 10e6  # the footage is 60 MB


def save_keys(frames, size, keys):
    clips = noise(2, frames, *size, 3)
    np.save("frames.npy", clips)
    Path("actions.txt").write_text(keys)
    return clips


def frame_size(words):
    found = summary(f"{words} --frames 1 -o ../size.npy")
    return found["height"], found["width"]


@pytest.mark.parametrize("keys", ["A*3,W*4,D*2,S*9", "A,W,W,S*3"], ids=["frames", "steps"])
def test_waypoint_counts_frames_and_keeps_the_context_in_step(keys):
    clip = save_keys(9, frame_size(WAYPOINT), keys)[0]
    found = summary(f"eval {WAYPOINT} --data . --context 3 --horizon 6 --clips 1")
    actions = "W,D" if "D" in keys else "A,W"
    words = f"{WAYPOINT} --frames 6 --prompt-actions A --actions {actions}"
    expected = psnr(continued(words, clip[[0, 0, 1, 2]]), clip[3:])
    assert found["models"][0]["psnr"] == pytest.approx(expected, abs=1e-4)


def test_matrix_game_starts_from_the_last_context_frame():
    clip = save_keys(13, (32, 48), "S*2,W*4,A*7,D*13")[0]
    found = summary(f"eval {GAME} --data . --context 3 --horizon 10 --clips 1")
    future = continued(f"{GAME} --frames 11 --actions-per frame --actions W*4,A", clip[2])
    assert found["models"][0]["psnr"] == pytest.approx(psnr(future[1:], clip[3:]), abs=1e-4)


def test_wan_takes_a_text_and_needs_no_actions():
    clip = noise(1, 8, 32, 48, 3)
    np.save("frames.npy", clip)
    model = summary(f"eval {WAN} --data . --context 3 --horizon 5")["models"][0]
    future = continued(f"{WAN} --frames 5", clip[0, [0, 0, 0, 1, 2]])
    assert model["psnr"] == pytest.approx(psnr(future, clip[0, 3:]), abs=1e-4)
    assert model["shuffled_actions"] is None


@pytest.mark.parametrize(
    ("words", "keys"),
    [(TINY, "1*15,2*15"), (WAYPOINT, "W*15,A*15"), (GAME, "W*15,A*15"), (WAN, "")],
)
def test_a_model_is_its_own_perfect_reference(words, keys):
    save_keys(15, (32, 48), keys)
    found = summary(f"eval {words} --data . --context 2 --horizon 13 --reference", words.split()[1])
    assert found["models"][0]["reference"]["psnr"] == [100] * 13
    assert found["reference"]["psnr"] == found["models"][0]["psnr"]


def test_int4_is_given_the_references_past_at_each_step():
    clips, actions = save_clips(1)
    call("convert", *TINY.split(), "--quantize", "int4", "--calibration-steps", 2, "-o", "../int4")
    int4 = "--config ../int4/config.yaml"
    found = summary(
        f"eval {int4} --data . --context 2 --horizon 4 --reference ../model/config.yaml"
    )
    words = f"--prompt-actions {script(actions[0, :2])} --actions {script(actions[0, 2:])}"
    reference = continued(f"{TINY} {words} --frames 4", clips[0, :2])
    steps = found["models"][0]["reference"]["psnr"]
    assert max(steps) < 100 and found["reference"]["dtype"] == found["dtype"]
    drifted = continued(f"{int4} {words} --frames 4", clips[0, :2])
    compounded = psnr(drifted, (np.clip(reference, -1, 1) + 1) * 127.5)
    assert not np.allclose(steps, compounded, atol=1e-2)
    assert "same model" in refused(f"{EVAL} --reference pong")


def test_the_strip_has_true_frames_above_generated_ones():
    clips, actions = save_clips(1)
    run(f"{EVAL} --strip strip.png")
    strip = np.array(Image.open("strip.png"))
    words = f"--prompt-actions {script(actions[0, :2])} --actions {script(actions[0, 2:])}"
    future = display(continued(f"{TINY} {words} --frames 4", clips[0, :2]))
    # Tiles are 96 pixels a side, and 4 apart.
    assert np.array_equal(strip[-200:-104:8, -100:-4:8], clips[0, -1])
    assert np.array_equal(strip[-100:-4:8, -200:-104:8], future[-2])


def test_the_plot_has_every_curve_and_keeps_a_name_as_text():
    save_clips()
    name = '<b>&"é'
    shutil.copytree("../model", f"../{name}")
    for plot in ("plot.svg", "plot.png"):
        run(f"{EVAL} --config ../{name}/config.yaml --plot {plot}")
    svg = ElementTree.parse("plot.svg")
    texts = {element.text for element in svg.iterfind("{*}text")}
    assert {name, f"{name}, shuffled actions", "model", "copy last frame"} <= texts
    assert len(svg.findall("{*}polygon")) == 2 * 5  # an interval for each metric and curve
    colours = {colour for _, colour in Image.open("plot.png").getcolors(1 << 24)}
    assert {(0, 114, 178), (213, 94, 0), (110, 110, 110)} <= colours


def test_one_small_clip_has_no_interval_shuffle_or_ssim():
    np.savez("a.npz", observations=noise(2, 8, 8, 3), actions=[1])
    words = f"eval --config {reshaped(8, 8)} --data . --context 1 --horizon 1 --plot p.png --json"
    result = run(words)
    model = json.loads(result.stdout)["models"][0]
    assert model["psnr_interval"] == [[None, None]] and model["ssim"] == [None]
    assert model["shuffled_actions"] is None
    assert "no SSIM" in result.stderr and "whether it obeys" in result.stderr


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("--horizon 5", "a clip needs 7 frames"),
        ("--horizon 0", "--horizon: expected a whole number from 1"),
        ("--text fox", "takes a text"),
        ("--plot a.pdf", ".png or .svg"),
        ("--plot a.png --strip a.png", "also the plot"),
        ("--plot link.png", "part of the footage"),
        ("--strip missing/a.png", "missing"),
        (f"{TINY} --weights ../model/model.pt", "once for each"),
    ],
)
def test_bad_options_are_refused(words, message):
    save_clips()
    Path("link.png").symlink_to("frames.npy")
    assert message in refused(f"{EVAL} {words}")


@cpu_only("a GPU's overflow is not the CPU's")
def test_a_model_that_overflows_is_named_and_leaves_no_figure():
    save_clips()
    call("convert", *TINY.split(), "-o", "../broken")
    weights = Path("../broken/model.safetensors")
    data = weights.read_bytes()
    start = 8 + int.from_bytes(data[:8], "little")
    weights.write_bytes(data[:start] + b"\x7e" * (len(data) - start))
    message = run(f"{EVAL} --config ../broken/config.yaml --plot p.png", status=1).stderr
    assert "broken gave NaN" in message and not list(Path().glob("*p.png*"))
