"""worldgen-record, on small environments of our own and on a Minari data set."""

import sys
from pathlib import Path

import gymnasium
import minari
import numpy as np
import pytest
from gymnasium import spaces
from minari.data_collector import EpisodeBuffer
from program import contents, inspect
from worldgen_train.package import worldgen_module

PICTURE = spaces.Box(0, 255, (16, 16, 3), np.uint8)
ACTIONS = {
    "ids": spaces.Discrete(3, start=-1),
    "vector": spaces.Box(np.float32([-1, 0]), np.float32([1, 2])),
    "buttons": spaces.MultiBinary(3),
}


class Counter(gymnasium.Env):
    """The left half of its picture is the step's number, and the right half is white."""

    metadata = {"render_modes": ["rgb_array"], "render_fps": 10}

    def __init__(self, actions="ids", sees="picture", render_mode=None):
        self.action_space, self.sees, self.render_mode = ACTIONS[actions], sees, render_mode
        number = spaces.Discrete(99)
        both = spaces.Dict(count=number, pixels=PICTURE)
        self.observation_space = {"picture": PICTURE, "number": number, "both": both}[sees]

    def render(self):
        picture = np.full(PICTURE.shape, 255, np.uint8)
        picture[:, :8] = self.count
        return picture

    def observe(self):
        both = {"count": self.count, "pixels": self.render()}
        return {"picture": self.render(), "number": self.count, "both": both}[self.sees]

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.count, self.length = 0, 3 + (seed or 0) % 4
        return self.observe(), {}

    def step(self, action):
        self.count += 1
        return self.observe(), float(np.sum(action)), self.count == self.length, False, {}


class Blind(Counter):
    metadata = {"render_modes": []}


gymnasium.register("Counter-v0", Counter)
gymnasium.register("Blind-v0", Blind, kwargs={"sees": "number"})


def brightness(frame):
    return int(frame[0, 0, 0]) % 2


@pytest.fixture
def record(monkeypatch, capsys):
    def run(words, status=0):
        monkeypatch.setattr(sys, "argv", ["worldgen-record", "--size=8x8", *words.split()])
        code = 0
        try:
            worldgen_module("record").main()
        except SystemExit as ending:
            code = ending.code
        message = capsys.readouterr().err
        assert code == status, message
        return message

    return run


def recorded(folder="episodes"):
    return list(worldgen_module("episodes").read_episodes(folder))


@pytest.mark.parametrize("sees", ["picture", "number", "both"])
def test_episodes_have_the_reset_and_every_step(record, sees):
    message = record(f"Counter-v0 --episodes 4 --max-steps 5 --set sees={sees}")
    assert "4 episodes and 17 steps" in message
    episodes = recorded()
    for episode, steps in zip(episodes, (3, 4, 5, 5), strict=True):
        assert episode.observations.shape == (steps + 1, 8, 8, 3)
        assert episode.observations[:, 0, 0, 0].tolist() == list(range(steps + 1))
        assert episode.action_count == 3
        assert np.array_equal(episode.rewards, episode.actions - 1)  # ids start at 0
    assert [episode.terminated[-1] for episode in episodes] == [True, True, True, False]
    assert episodes[3].truncated[-1] and not episodes[0].truncated[-1]


@pytest.mark.parametrize(
    ("actions", "low", "high"), [("vector", [-1, 0], [1, 2]), ("buttons", [0, 0, 0], [1, 1, 1])]
)
def test_other_actions_become_vectors_that_train(record, train, actions, low, high):
    record(f"Counter-v0 --episodes 2 --set actions={actions}")
    episode = recorded()[0]
    assert np.allclose(episode.actions.sum(1), episode.rewards)
    train("--data episodes -o run")
    found = inspect("run/config.yaml")
    assert (found["action_low"], found["action_high"], found["reward_head"]) == (low, high, True)


def test_a_second_run_adds_the_episodes_that_one_run_would_have(record):
    record("Counter-v0 --episodes 3 --seed 5 --hold 3 -o whole")
    record("Counter-v0 --episodes 2 --seed 5 --hold 3 -o parts")
    record("Counter-v0 --steps 1 --seed 5 --hold 3 -o parts")
    assert sorted(contents("parts")) == [f"episode-00000{i}.npz" for i in range(3)]
    for whole, part in zip(recorded("whole"), recorded("parts"), strict=True):
        assert np.array_equal(whole.actions, part.actions)


def test_a_crop_a_held_action_and_a_policy(record):
    record("Counter-v0 --episodes 1 --crop 8,0,8,16 --hold 1000 --set actions=vector -o held")
    (episode,) = recorded("held")
    assert (episode.observations == 255).all() and (episode.actions == episode.actions[0]).all()
    record("Counter-v0 --episodes 1 --policy test_record:brightness")
    assert recorded()[0].rewards.tolist() == [0, 1, 0]


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        ("Countr-v0", "Did you mean"),
        ("Blind-v0", "has no pictures"),
        ("Counter-v0 --crop 9,0,8,8", "outside the frames of 16x16"),
        ("Counter-v0 --size 8", "expected WxH"),
        ("Counter-v0 --set colour=red", "colour"),
        ("Counter-v0 --policy test_record:PICTURE", "NAME is a function"),
        ("missing/set-v0 --minari", "missing/set-v0"),
        ("missing/set-v0 --minari --hold 2", "not for --minari"),
    ],
)
def test_a_wrong_source_is_named_and_leaves_no_folder(record, monkeypatch, words, cause):
    monkeypatch.setenv("MINARI_DATASETS_PATH", "sets")
    assert cause in record(words, status=2)
    assert not Path("episodes").exists()


@pytest.mark.filterwarnings("ignore::UserWarning")  # Minari asks for an author and the like
@pytest.mark.parametrize("actions", ["ids", "vector"])
def test_a_minari_data_set_is_converted(record, monkeypatch, actions):
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(Path("sets").resolve()))
    env, buffers = Counter(actions), []
    for seed in (0, 1):
        frames, taken = (
            [env.reset(seed=seed)[0]],
            [env.action_space.sample() for _ in range(3 + seed)],
        )
        later, rewards, terminated, truncated, _ = map(
            list, zip(*map(env.step, taken), strict=True)
        )
        buffers.append(
            EpisodeBuffer(
                observations=np.stack(frames + later),
                actions=np.stack(taken),
                rewards=rewards,
                terminations=terminated,
                truncations=truncated,
            )
        )
    minari.create_dataset_from_buffers(
        "counter/random-v0", buffers, action_space=env.action_space, observation_space=PICTURE
    )
    record("counter/random-v0 --minari")
    record("sets/counter/random-v0 --minari --episodes 1 -o first")
    assert len(recorded("first")) == 1
    for episode, buffer in zip(recorded(), buffers, strict=True):
        assert np.array_equal(episode.observations, buffer.observations[:, ::2, ::2])
        assert np.array_equal(episode.actions, buffer.actions + (actions == "ids"))
        assert np.allclose(episode.rewards, buffer.rewards)
        assert episode.terminated.tolist() == buffer.terminations
