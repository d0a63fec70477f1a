"""Training on the .npz episodes of a real environment, and worldgen on the result."""

import csv
from pathlib import Path

import numpy as np
import pytest
import torch
from program import inspect, run, summary
from worldgen_train.episodes import Episodes, read_episodes
from worldgen_train.sampler import Sampler, rollout
from worldgen_train.spec import Spec
from worldgen_train.weights import load_weights

SPEC = Spec(width=8, height=8, patch_size=4, reward_head=True)
STORED = Path(__file__).with_name("stored-v1")


def flat(levels):
    return np.array(levels, np.uint8)[:, None, None, None] * np.ones((8, 8, 3), np.uint8)


def save(name, steps=7, **changes):
    random = np.random.default_rng(steps)
    arrays = {
        "observations": random.integers(0, 256, (steps + 1, 8, 8, 3), np.uint8),
        "actions": np.arange(steps) % 3,
        "rewards": random.normal(5, 2, steps),
    }
    Path("data").mkdir(exist_ok=True)
    np.savez(f"data/{name}", **{k: v for k, v in (arrays | changes).items() if v is not None})


def rows(path):
    return list(csv.DictReader(Path(path).read_text().splitlines()))


def test_a_clip_stays_in_its_episode_with_the_step_that_led_to_each_frame():
    # A frame's level is also the action and the reward that led to it.
    for name, first, steps, flag in (("a", 10, 5, "truncated"), ("b", 20, 2, "terminated")):
        levels = np.arange(first, first + steps + 1)
        arrays = {"observations": flat(levels), "actions": levels[1:], "rewards": levels[1:]}
        save(name, **arrays, **{flag: levels[1:] == levels[-1]})
    clips = Episodes(read_episodes(Path("data"), SPEC), 200, 4, "cpu").sample()
    levels = ((clips.frames[:, :, 0, 0, 0] + 1) * 127.5).round().long()
    found = {tuple(row[used].tolist()) for row, used in zip(levels, clips.used, strict=True)}
    assert found == {
        *[(10, 11, 12, 13), (11, 12, 13, 14), (12, 13, 14, 15), (13, 14, 15), (14, 15)],
        *[(20, 21, 22), (21, 22)],
    }
    rewards, ends, known = clips.outcomes.unbind(-1)
    follows_step = levels % 10 > 0
    assert torch.equal(clips.actions, levels * follows_step)
    assert torch.equal(rewards.long(), clips.actions)
    assert torch.equal(known.bool(), clips.used & follows_step)
    assert torch.equal(ends.bool(), levels == 22)  # a time limit is no ending


def test_a_model_learns_action_0_its_reward_and_the_ending(train):
    # Action 0 turns the light on and earns 4. Action 1 turns it off, and action 2 ends the episode.
    random = np.random.default_rng(0)
    for index in range(30):
        actions = np.append(random.integers(0, 2, 2 + index % 5), 2)
        arrays = {"observations": flat([128, *np.array([255, 0, 128])[actions]])}
        save(index, **arrays, actions=actions, rewards=4 * (actions == 0), terminated=actions == 2)
    train("--recipe small --data data -o run --steps 150 --batch 8 --clip-frames 3 --rate 3")
    np.save("start.npy", flat([128]))
    words = "--config run/config.yaml --prompt start.npy --frames 5 --actions 0,1,1,0,2"
    found = summary(f"{words} --save-actions saved.csv -o out.npy")
    assert np.load("out.npy").mean((1, 2, 3)) == pytest.approx([1, -1, -1, 1, 0], abs=0.3)
    assert [float(row["reward"]) for row in rows("saved.csv")] == pytest.approx(
        [4, 0, 0, 4, 0], abs=1
    )
    assert (found["episode_steps"], found["terminated"]) == (5, True)


@pytest.mark.parametrize(
    ("dim", "words"),
    [(0, ""), (1, "--recipe small"), (3, "--set=stem=conv --set=retention_layers=[1]")],
)
def test_worldgen_agrees_with_pytorch_on_vectors_and_outcomes(train, dim, words):
    actions = 1 + torch.randn(1, 9, dim) if dim else torch.randint(3, (1, 9))
    save("a", actions=actions[0, :7].numpy() / 2 if dim else np.arange(7) % 3)  # some get clamped
    train(f"--data data -o run {words}")
    config = Path("run/config.yaml")
    spec = Spec.read(config)
    assert (spec.action_dim, spec.reward_head) == (dim, True)
    inputs = torch.randn(1, 9, *spec.frame_shape)
    inputs[:, :2].clamp_(-1, 1)
    sampler = Sampler(load_weights(config), spec, 2, 1.5, "clean")
    expected = rollout(sampler, inputs, actions, prompt=2)[0, 2:].permute(0, 2, 3, 1).numpy()
    for name, part in (("prompt", slice(2)), ("noise", slice(2, None))):
        np.save(f"{name}.npy", inputs[0, part].permute(0, 2, 3, 1).numpy())
        np.save(f"{name}-actions.npy", actions[0, part].numpy())
    run(
        "--config run/config.yaml --device cpu --frames 7 --steps 2 --cfg 1.5 --commit clean"
        " --prompt prompt.npy --prompt-actions prompt-actions.npy --noise noise.npy"
        " --actions noise-actions.npy --save-actions saved.csv -o out.npy"
    )
    assert np.linalg.norm(np.load("out.npy") - expected) < 1e-4 * np.linalg.norm(expected)
    said = [[float(row["reward"]), float(row["end_probability"])] for row in rows("saved.csv")]
    assert np.allclose(said, torch.cat(sampler.outcomes), rtol=1e-4, atol=0)


def test_bounds_are_the_environments_where_it_has_any(train):
    actions = np.float32([[0.1, 5], [0.2, -7.3]] * 3)
    save("a", 6, actions=actions, action_low=[-1, -np.inf], action_high=[1, np.inf])
    train("--data data -o run")
    found = inspect("run/config.yaml")
    assert (found["action_low"], found["action_high"]) == ([-1, -7.3], [1, 5])


def test_a_run_goes_on_after_an_episode_is_added(train):
    save("a", action_count=5)
    train("--data data -o run")
    save("b", 9, actions=np.full(9, 4))
    assert "resuming after step 3" in train("--data data -o run --steps 5 --sample-frames 4")
    assert inspect("run/config.yaml")["action_count"] == 5
    save("c", actions=np.full(7, 5))
    assert "--init run" in train("--data data -o run --steps 7", status=2)


def test_suspect_data_gets_a_warning(train):
    save("a")
    assert "warning" not in train("--data data -o plain")
    assert "shorter than the window of 3" in train("--data data -o window --clip-frames 2")
    save("b", 2)
    assert "shorter than a clip" in train("--data data -o short")
    for name in "ab":
        save(name, observations=np.random.default_rng(0).random((8, 8, 8, 3)))
    warnings = [line for line in train("--data data -o unit").splitlines() if "[0, 1]" in line]
    assert len(warnings) == 1 and warnings[0].startswith("warning: data/a.npz")


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"actions": np.zeros(8, int)}, "8 observations for 8 actions"),
        ({"actions": None}, "no array named actions"),
        ({"actions": np.zeros((7, 2))}, "vectors of 2, but the model's are ids"),
        ({"actions": np.full(7, -1)}, "action ids must be"),
        ({"actions": np.array([None] * 7)}, "pickle"),
        ({"observations": np.zeros((8, 4))}, "expected pictures"),
        ({"observations": np.full((8, 8, 8, 3), 255.0)}, "store 0 to 255 as uint8"),
        ({"rewards": None}, "--set reward_head=false"),
        ({"rewards": np.full(7, np.nan)}, "one finite number for each"),
        ({"terminated": np.arange(7) == 3}, "goes on after it has ended"),
        ({"version": 2}, "from a later worldgen"),
    ],
)
def test_a_bad_episode_is_named(train, changes, cause):
    save("a")
    save("b", **changes)
    message = train("--data data -o run", status=2)
    assert "data/b.npz" in message and cause in message
    assert not Path("run").exists()


def test_a_cut_off_episode_is_named(train):
    save("a")
    Path("data/a.npz").write_bytes(Path("data/a.npz").read_bytes()[:900])
    assert "a.npz: is not a whole .npz file" in train("--data data -o run", status=2)


def test_other_libraries_names_and_a_single_ending_flag_are_read():
    save("a", observations=None, obs=flat(range(8))[..., 0], rewards=None, reward=np.ones(7))
    save("b", Terminals=True)
    grey, ended = read_episodes(Path("data"), SPEC)
    assert grey.frames[:, 2, 0, 0].tolist() == list(range(8)) and grey.rewards.sum() == 7
    assert (grey.terminated, ended.terminated) == (False, True)


def test_an_episode_in_version_1_is_read_by_the_trainer_and_by_eval(train):
    path = STORED / "episode.npz"
    (episode,) = read_episodes(path, SPEC.changed({"action_dim": 2}))
    assert episode.frames.permute(0, 2, 3, 1).flatten().tolist() == [*range(256)] * 3
    assert episode.actions.tolist() == [[0, 0], [0.5, 1], [-1, 0], [0, 2]]
    assert episode.rewards.tolist() == [0, 1, 0, -2] and episode.terminated
    assert episode.bounds.tolist() == [[-1, 0], [1, 3]]
    train(f"--data {path} -o run")
    found = summary(f"eval --config run/config.yaml --data {path} --context 1 --horizon 3")
    assert found["clips"] == 1 and len(found["models"][0]["psnr"]) == 3
