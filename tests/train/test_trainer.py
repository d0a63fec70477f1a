"""The trainer's command line, and worldgen on what it writes."""

import re
import signal
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image
from program import ROOT, contents, run
from torch.utils._python_dispatch import TorchDispatchMode
from worldgen_train.forcing import starting_weights
from worldgen_train.learner import Learner
from worldgen_train.recipes import RECIPES
from worldgen_train.sampler import Sampler, rollout
from worldgen_train.spec import Spec
from worldgen_train.weights import load_weights


def sets(entries):
    return " ".join(f"--set={entry}" for entry in entries.split())


@pytest.mark.parametrize(
    "words",
    [
        "--recipe room --set retention_layers=[1]",
        "--recipe room " + sets("retention_layers=[0,1] retention_mask=causal"),
        "--recipe room " + sets("rope_type=neox rope_dim=4 block=parallel"),
        "--recipe room " + sets("rope_dim=6 sink_frames=1 prefix_frames=2 prediction=velocity"),
        "--recipe room " + sets("rope_type=alibi prefix_frames=3 retention_layers=[1]"),
        "--recipe room " + sets("model_id=dit_dforce rope_type=neox stem=conv"),
        "--recipe room --set rope_type=learn",
        "--recipe pong " + sets("width=32 height=32 patch_size=8"),
    ],
)
def test_worldgen_agrees_with_pytorch_on_a_trained_model(train, words):
    train(f"{words} -o run")
    config = Path("run/config.yaml")
    spec, weights = Spec.read(config), load_weights(config)
    inputs, actions = torch.randn(1, 12, *spec.frame_shape), torch.randint(4, (1, 12))
    inputs[:, :4].clamp_(-1, 1)
    expected = rollout(Sampler(weights, spec, 3, 1.5, "clean"), inputs, actions, prompt=4)
    for name, part in (("prompt", slice(4)), ("noise", slice(4, None))):
        np.save(f"{name}.npy", inputs[0, part].permute(0, 2, 3, 1).numpy())
        np.save(f"{name}-actions.npy", actions[0, part].numpy())
    result = run(
        "--config run/config.yaml --device cpu --frames 8 --steps 3 --cfg 1.5 --commit clean"
        " --quiet --prompt prompt.npy --prompt-actions prompt-actions.npy"
        " --noise noise.npy --actions noise-actions.npy -o out.npy"
    )
    assert result.stderr == ""
    for ours, theirs in zip(np.load("out.npy"), expected[0, 4:].permute(0, 2, 3, 1), strict=True):
        assert np.linalg.norm(ours - theirs.numpy()) < 1e-4 * np.linalg.norm(theirs.numpy())


def test_training_lowers_the_loss_and_writes_a_sample(train, monkeypatch):
    # A line of the log is the mean since the line before, so the clock must not cut a run up.
    monkeypatch.setattr("worldgen_train.loop.LOG_SECONDS", float("inf"))
    first = train("--recipe room -o short")
    later = train("--recipe room -o long --steps 150 --sample-frames 5")
    losses = [float(re.findall(r"loss ([\d.]+)", message)[-1]) for message in (first, later)]
    assert losses[1] < 0.7 * losses[0]
    assert Image.open("long/sample.gif").n_frames == 5


@pytest.mark.parametrize(
    ("words", "frames"),
    [
        ("--recipe room", 20),
        ("--recipe pong " + sets("width=32 height=32 patch_size=8"), 20),
        ("--data data", 15),  # all that was recorded
    ],
)
def test_the_sample_may_be_longer_than_a_clip(train, words, frames):
    save_footage(15)
    train(f"{words} -o run --clip-frames 4 --sample-frames 20")
    assert Image.open("run/sample.gif").n_frames == frames


def save_footage(frames):
    Path("data").mkdir()
    pixels = np.random.default_rng(0).integers(0, 256, (frames, 8, 8, 3), np.uint8)
    np.save("data/frames.npy", pixels)
    np.save("data/actions.npy", np.arange(frames) % 2)


def test_training_further_keeps_an_edited_config(train):
    save_footage(8)
    words = "--data data -o run --action-names"
    train(f"{words} stay,up")
    config = Path("run/config.yaml")
    edited = config.read_text() + "# slow enough to watch\noutput: {fps: 5}\n"
    config.write_text(edited)
    weights = contents("run")["model.safetensors"]
    assert "warning" not in train(f"{words} stay,up --steps 6")
    assert "actions.names" in train(f"{words} stay,jump --steps 7")
    assert config.read_text() == edited and contents("run")["model.safetensors"] != weights


def test_an_interrupted_run_resumes_to_the_same_weights(train, monkeypatch):
    words = "--recipe room --steps 12 --set retention_layers=[1]"
    train(f"{words} -o whole")
    step, calls = Learner.step, []

    def interrupted_step(*arguments):
        calls.append(step(*arguments))
        if len(calls) == 5:
            signal.raise_signal(signal.SIGINT)

    monkeypatch.setattr(Learner, "step", interrupted_step)
    assert "the same command resumes" in train(f"{words} -o parts", status=130)
    run("--config parts/config.yaml --frames 1 -o early.npy")
    assert "resuming after step 5" in train(f"{words} -o parts")
    assert len(calls) == 12
    assert contents("parts")["model.safetensors"] == contents("whole")["model.safetensors"]


def test_the_module_runs_to_a_time_limit(train):
    words = [*train.arguments, "--recipe=room", "--steps=1000000000", "--seconds=0.2", "-o", "run"]
    subprocess.run([sys.executable, "-B", "-m", "worldgen_train.train", *words], check=True)
    assert sorted(contents("run")) == ["config.yaml", "log.jsonl", "model.safetensors", "resume.pt"]


def test_nothing_good_is_overwritten(train):
    train("--recipe room -o run")
    Path("other").mkdir()
    Path("other/config.yaml").write_text("mine")
    before = contents()
    assert "n_blocks 2, not 3" in train("--recipe room -o run --set n_blocks=3", status=2)
    assert "no run to resume" in train("--recipe room -o other", status=2)
    assert "is a file" in train("--recipe room -o other/config.yaml", status=2)
    assert "not finite" in train("--recipe room -o run --steps 50 --rate 1e30", status=1)
    assert contents() == before
    Path("run/resume.pt").write_bytes(before["run/resume.pt"][:5000])
    assert "is damaged" in train("--recipe room -o run", status=2)


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        ("", "--data"),
        ("--recipe pong", "Pong needs width and height 32"),
        ("--recipe room --set n_block=2", "did you mean n_blocks"),
        ("--recipe room --set n_heads=3", "n_heads times an even number"),
        ("--recipe room --set stem=cubic", "conv or linear"),
        ("--recipe room --set retention_layers=[2]", "retention_layers"),
        ("--recipe room --set width=wide", "a whole number"),
        ("--recipe room --seconds nan", "above 0"),
    ],
)
def test_bad_settings_are_named(train, words, cause):
    assert cause in train(f"{words} -o run", status=2)
    assert not Path("run").exists()


@pytest.mark.parametrize("name", ["pong", "room"])
def test_the_recipes_have_the_shapes_of_the_bundled_configs(name):
    assert Spec.read(ROOT / f"configs/{name}.yaml") == RECIPES[name].spec


class HostTraffic(TorchDispatchMode):
    """Finds operations that take a value from the host or give it one."""

    NAMES = ("_local_scalar_dense", "lift_fresh", "nonzero", "masked_select", "is_nonzero")

    def __init__(self):
        super().__init__()
        self.found, self.count = [], 0

    def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
        self.count += 1
        if operation.overloadpacket.__name__ in self.NAMES:
            self.found.append(str(operation))
        return operation(*args, **(kwargs or {}))


@pytest.mark.parametrize(
    "options", [{}, {"rope_type": "alibi", "sink_frames": 1, "prefix_frames": 2}]
)
def test_a_step_has_nothing_that_a_cuda_graph_cannot_capture(options):
    spec = RECIPES["room"].spec.changed({"width": 8, "height": 8, "d_model": 16, **options})
    recipe = replace(RECIPES["room"], spec=spec)
    game = recipe.game(spec, 1, 20, "cpu")
    clips = game.sample()
    learner = Learner(starting_weights(recipe, game), recipe, "cpu", use_graph=False)
    learner.step(clips, 1.0)
    with HostTraffic() as traffic:
        learner.step(clips, 1.0)
    assert traffic.count > 100 and traffic.found == []
