"""Training a pilot, worldgen on what that writes, and the count of returned balls."""

import csv
import re
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch
from program import GOLDEN, ROOT, run
from test_trainer import HostTraffic, sets
from worldgen_train import pong
from worldgen_train.learner import Learner
from worldgen_train.pilot import PilotSpec, greedy_plan, initial_pilot, pilot_logits
from worldgen_train.recipes import RECIPES
from worldgen_train.returns import count_returns
from worldgen_train.sources import PongGame
from worldgen_train.weights import load_weights

SHIPPED = ROOT / "configs/pong-pilot.yaml"
TINY = sets("width=12 height=12 patch_size=6 d_model=16 n_heads=2 horizon=3")


@pytest.fixture
def train_pilot(trainer):
    """On footage whose every action is told by the frame before: 3 after a bright one, else 1."""
    bright = np.arange(60) // 3 % 2
    Path("data").mkdir()
    np.save("data/frames.npy", np.tile(255 * bright[:, None, None, None], (12, 12, 3)).astype("u1"))
    np.save("data/actions.npy", 1 + 2 * np.roll(bright, 1))
    common = f"--recipe pilot --data data --device cpu --batch 8 --steps 3 -o run {TINY}"
    return lambda words, status=0: trainer(f"{common} {words}".split(), status)


def trained(config=Path("run/config.yaml")):
    return PilotSpec.read(config), load_weights(config, PilotSpec.SECTION)


@pytest.mark.parametrize(
    "entries",
    [
        "rope_type=neox rope_dim=4",
        "rope_type=rope frames=3",
        "rope_type=alibi retention_layers=[0]",
    ],
)
def test_worldgen_agrees_with_pytorch_on_a_trained_pilot(train_pilot, entries):
    train_pilot(sets(f"{entries} temperature=1.5"))
    spec, weights = trained()
    words = "--device cpu --quiet --pilot run/config.yaml --frames 12 -o a.npy --save-actions a.csv"
    assert run(words, "--config", GOLDEN / "dit-rope/config.yaml").stderr == ""
    rows = list(csv.DictReader(Path("a.csv").read_text().splitlines()))
    tokens = torch.tensor([spec.actions.index(int(row["action"])) for row in rows]).view(4, 3)
    frames = torch.from_numpy(np.load("a.npy")).permute(0, 3, 1, 2)
    history = torch.cat((torch.zeros(spec.frames, *spec.frame_shape), frames))
    seen = torch.stack([history[step : step + spec.frames] for step in range(0, 12, 3)])
    table = (pilot_logits(weights, spec, seen, tokens[:, :-1]) / 1.5).log_softmax(-1)
    expected = table.gather(-1, tokens[..., None]).flatten().tolist()
    assert [float(row["log_probability"]) for row in rows] == pytest.approx(expected, abs=1e-4)


def test_a_pilot_learns_the_recorded_play(train_pilot):
    message = train_pilot("--steps 80 --set horizon=1")
    assert re.search(r"try: worldgen .*--pilot run/config.yaml", message)
    spec, weights = trained()
    assert spec.actions == (1, 3)
    frames = torch.tensor([[-1.0, 1], [1, -1], [1, 1]])[..., None, None, None]
    plans = greedy_plan(weights, spec, frames.expand(-1, -1, 3, 12, 12))
    assert plans.tolist() == [[3], [1], [3]]


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        ("--set horizon=17", "horizon must be 1 to 16"),
        ("--set n_window=3", "the pilot has no key"),
        ("--set actions=[1]", "those that were played"),
        ("--clip-frames 9", "takes no --clip-frames"),
        (f"--config {ROOT}/configs/pong.yaml", "no `pilot:` section"),
    ],
)
def test_bad_settings_of_a_pilot_are_named(train_pilot, words, cause):
    assert cause in train_pilot(words, status=2)
    assert not Path("run").exists()


def test_a_pilots_step_has_nothing_that_a_cuda_graph_cannot_capture():
    spec = RECIPES["pong-pilot"].spec.changed({"actions": PongGame.played})
    assert spec == PilotSpec.read(SHIPPED)
    clips = PongGame(spec, 1, spec.frames + spec.horizon, "cpu").sample()
    recipe = replace(RECIPES["pong-pilot"], spec=spec)
    learner = Learner(initial_pilot(spec), recipe, "cpu", use_graph=False)
    learner.step(clips, 1.0)
    with HostTraffic() as traffic:
        learner.step(clips, 1.0)
    assert traffic.count > 100 and traffic.found == []


def test_the_shipped_pilot_returns_the_true_games_balls():
    spec, weights = trained(SHIPPED)
    courts = pong.Courts(16)
    states = [courts.state()] * spec.frames
    while len(states) < 400:
        seen = pong.draw(torch.stack(states[-spec.frames :], 1))
        for action in greedy_plan(weights, spec, seen).T:
            courts.step(action)
            states.append(courts.state())
    assert courts.returned.sum() >= 0.9 * courts.reached.sum() > 60


def test_returns_are_counted_from_pictures_as_the_game_counts_them():
    courts = pong.Courts(8)
    courts.x = torch.full((8,), 16.0)
    states, counts = [], []
    for _ in range(400):
        courts.step(torch.where(torch.arange(8) < 2, courts.tracking_action(), 1))
        states.append(courts.state())
        counts.append((courts.returned.tolist(), courts.reached.tolist()))
    for court, game in enumerate(torch.stack(states, 1)):
        last = int((game[:, 0] < 20).nonzero()[-1])
        frames = pong.draw(game[: last + 1]).permute(0, 2, 3, 1).numpy()
        assert count_returns(frames) == tuple(count[court] for count in counts[last])
    assert 20 < courts.returned.sum() < courts.reached.sum() - 10


def test_a_ball_that_bounces_off_nothing_or_vanishes_is_missed():
    x = 27.2 - 0.8 * torch.arange(-8, 9).abs()

    def frames(player):
        states = torch.stack([x, *(torch.full_like(x, y) for y in (8, 8, player))], -1)
        return pong.draw(states).permute(0, 2, 3, 1).numpy()

    assert count_returns(frames(10)) == (1, 1)
    assert count_returns(frames(24)) == (0, 1)
    vanishing = frames(10)
    vanishing[9] = -1
    assert count_returns(vanishing) == (0, 1)
