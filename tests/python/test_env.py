"""The Gymnasium environment, single and vector."""

import gymnasium
import numpy as np
import pytest
import worldgen
from gymnasium import spaces
from gymnasium.error import ClosedEnvironmentError, ResetNeeded
from gymnasium.utils.env_checker import check_env
from gymnasium.vector import AutoresetMode, SyncVectorEnv
from gymnasium.wrappers.vector import RecordEpisodeStatistics
from models import CPU, FAMILIES, PICTURE, TINY, on_cpu, play, program_bytes, same

ID = "worldgen/World-v0"
CLIPS = np.random.default_rng(0).integers(256, size=(3, 4, 12, 12, 3), dtype=np.uint8)
ONES = np.ones(3, int)


def single(family="toy-wm", **options):
    return gymnasium.make(ID, config=on_cpu(family), **options)


def vector(family="toy-wm", **options):
    return gymnasium.make_vec(ID, num_envs=3, config=on_cpu(family), **options)


def ends_at_three(_before, actions, after):
    return after.mean((1, 2, 3)), actions == 3


# It advises every Box of actions to be [-1, 1] or [0, 1].
@pytest.mark.filterwarnings("error", "ignore:.*symmetric and normalized")
@pytest.mark.parametrize("family", FAMILIES)
def test_gymnasiums_checker(family):
    starts = PICTURE if family == "matrix-game" else None
    env = single(family, starts=starts, render_mode="rgb_array")
    check_env(env.unwrapped, skip_render_check=family != "toy-wm")


def test_an_episode_is_the_programs_video():
    env = gymnasium.make(ID, **TINY, **CPU, steps=2, seed=4)
    assert env.action_space == spaces.Discrete(4)
    assert env.observation_space == spaces.Box(0, 255, (12, 12, 3), np.uint8)
    first, _ = env.reset()
    steps = [env.step(action) for action in (3, 0, 1)]
    expected = program_bytes(4, [0, 3, 0, 1], steps=2, seed=4, **TINY)
    assert same(np.stack([first, *(step[0] for step in steps)]), expected)
    assert all(step[1:] == (0, False, False, {}) for step in steps)
    assert not same(env.reset()[0], first)


@pytest.mark.parametrize("starts", [None, CLIPS])
def test_the_vector_is_gymnasiums_own_over_single_environments(starts):
    """That covers seed + i, next-step autoreset, the horizon and reset_mask."""
    options = {"horizon": 4, "reward_fn": ends_at_three, "starts": starts}
    ours, theirs = vector(**options), SyncVectorEnv([lambda: single(**options)] * 3)
    assert type(ours).__name__ == "WorldVectorEnv"
    assert ours.metadata["autoreset_mode"] == AutoresetMode.NEXT_STEP
    assert ours.observation_space == theirs.observation_space
    assert ours.action_space == theirs.action_space
    assert same(ours.reset(seed=5)[0], theirs.reset(seed=5)[0])
    results = []
    for step, actions in enumerate(np.random.default_rng(0).integers(4, size=(40, 3))):
        results.append((ours.step(actions)[:4], theirs.step(actions)[:4]))
        if step % 7 == 6:
            mask, seed = np.arange(3) != step % 3, step if step % 2 else None
            resets = [e.reset(seed=seed, options={"reset_mask": mask})[:1] for e in (ours, theirs)]
            results.append(resets)
    for a, b in results:  # only now, so that an overwritten array would show
        assert all(same(x, y) for x, y in zip(a, b, strict=True))
    assert all(any(len(a) == 4 and a[end].any() for a, _ in results) for end in (2, 3))


def test_world_i_has_seed_plus_i(engine):
    envs = vector()
    assert same(envs.reset(seed=5)[0], np.concatenate([engine.world(s).step() for s in (5, 6, 7)]))
    assert same(envs.reset(seed=[9, None, 9])[0][2], engine.world(9).step()[0])


@pytest.mark.parametrize("options", [{"horizon": 2}, {"max_episode_steps": 2}])
def test_the_step_after_the_horizon_resets(options):
    envs = vector(**options, reward_fn=lambda *_: ONES)
    envs.reset(seed=0)
    steps = [envs.step(ONES) for _ in range(5)]
    assert [step[3][0] for step in steps] == [False, True, False, False, True]
    assert [step[1][0] for step in steps] == [1, 1, 0, 1, 1]


def test_reward_fn_gets_batches_before_and_after():
    calls = []
    env = single(reward_fn=lambda *batches: calls.append(batches) or [2.5])
    before, _ = env.reset(seed=0)
    after, reward, *_ = env.step(3)
    (call,) = calls
    assert reward == 2.5 and all(map(same, call, (before[None], np.array([3]), after[None])))


def test_rewards_and_ends_come_from_the_reward_head():
    envs, overruled = vector("vectors"), vector("vectors", reward_fn=lambda *_: ONES)
    assert envs.single_action_space == spaces.Box(np.float32([-1, 0]), np.float32([1, 2]))
    envs.action_space.seed(0)
    ends = []
    for seed in range(0, 30, 3):
        envs.reset(seed=seed), overruled.reset(seed=seed)
        actions = envs.action_space.sample()
        forks = [world.fork() for world in envs.worlds]
        envs.engine.step(forks, actions)
        _, rewards, terminated, *_ = envs.step(actions)
        assert rewards.tolist() == [fork.reward for fork in forks]
        assert terminated.tolist() == [fork.terminated for fork in forks]
        assert all(map(same, overruled.step(actions)[1:3], (np.ones(3), terminated)))
        ends += terminated.tolist()
    assert set(ends) == {False, True}


def prompted(engine, seed, frames, actions=None):
    world = engine.world(seed)
    world.prompt(frames, actions)
    return world


def test_resets_draw_from_recorded_frames(engine):
    env, drawn = single(starts=CLIPS), set()
    for seed in range(12):
        first, _ = env.reset(seed=seed)
        (index,) = (i for i, clip in enumerate(CLIPS) if same(clip[-1], first))
        assert same(env.step(1)[0], prompted(engine, seed, CLIPS[index]).step(1)[0])
        drawn.add(index)
    assert drawn == {0, 1, 2}


def test_resets_from_an_episode(engine):
    worldgen.Episode(CLIPS[0], np.array([1, 2, 3])).save("episode.npz")
    assert same(single(starts=".").reset()[0], CLIPS[0, 0])
    env, drawn = single(starts="episode.npz", context=2), set()
    for seed in range(8):
        first, _ = env.reset(seed=seed)
        (last,) = (i for i in range(4) if same(CLIPS[0, i], first))
        world = prompted(engine, seed, CLIPS[0, last - 1 : last + 1], [last - 1, last])
        assert same(env.step(1)[0], world.step(1)[0])
        drawn.add(last)
    assert drawn == {1, 2}  # the last observation starts no episode


def test_a_reset_from_given_frames(engine):
    env = single()
    first, _ = env.reset(seed=2, options={"prompt": CLIPS[1], "prompt_actions": "1,2*3"})
    assert same(first, CLIPS[1, -1])
    assert same(env.step(1)[0], prompted(engine, 2, CLIPS[1], [1, 2, 2, 2]).step(1)[0])


def test_keys_and_mouse_are_a_dict_or_a_list_of_choices():
    engine = on_cpu("waypoint")
    expected = play(engine.world(1), ["idle", "W+mouse(12,0)"])[-1]
    buttons = np.array([key == "W" for key in engine.keys], np.int8)
    for env, action in (
        (single("waypoint"), {"buttons": buttons, "mouse": np.float32([12, 0])}),
        (single("waypoint", actions=["S", "W+mouse(12,0)"]), 1),
    ):
        env.reset(seed=1)
        assert action in env.action_space and same(env.step(action)[0], expected)


def test_render_gives_the_observations():
    env, envs = single(render_mode="rgb_array"), vector(render_mode="rgb_array")
    assert same(env.reset()[0], env.render()) and env.metadata["render_fps"] == 30
    envs.reset()
    assert same(envs.step(ONES)[0], np.stack(envs.render()))


def test_gymnasiums_vector_wrappers_work():
    envs = RecordEpisodeStatistics(vector(horizon=2, reward_fn=lambda *_: ONES))
    envs.reset(seed=0)
    infos = [envs.step(ONES)[4] for _ in range(5)]
    assert infos[1]["episode"]["r"].tolist() == infos[4]["episode"]["l"].tolist() == [2, 2, 2]


@pytest.mark.parametrize(
    ("cause", "options"),
    [
        ("horizon is 0", {"horizon": 0}),
        ("must be a function", {"reward_fn": 1}),
        ("for a new engine", {"threads": 1}),
        ("list of the model's actions", {"actions": 3}),
        ("unknown action 'jump'", {"actions": [1, "jump"]}),
        ("found '9'", {"starts": (CLIPS[0], [1, 1, 1, 9])}),
        ("unknown action 'jump'", {"starts": (CLIPS[0], "jump")}),
        ("no such file", {"starts": "missing.png"}),
        ("5 frames or more", {"starts": CLIPS, "context": 5}),
        ("none were given", {"context": 2}),
        ("render_mode", {"render_mode": "ansi"}),
    ],
)
def test_wrong_keywords(cause, options):
    with pytest.raises(ValueError, match=cause):
        vector(**options)


@pytest.mark.parametrize(
    ("cause", "call"),
    [
        ("found '4'", lambda envs: envs.step([1, 1, 4])),
        ("each of 3 worlds", lambda envs: envs.step([1, 1])),
        ("3 booleans", lambda envs: envs.reset(options={"reset_mask": ONES})),
        ("no option 'promt'", lambda envs: envs.reset(options={"promt": CLIPS[0]})),
        ("none was given", lambda envs: envs.reset(options={"prompt_actions": [1]})),
        ("jump", lambda envs: envs.reset(options={"prompt": CLIPS[0], "prompt_actions": "jump"})),
        ("a seed is -1", lambda envs: envs.reset(seed=[1, 2, -1])),
        ("2 seeds for 3", lambda envs: envs.reset(seed=[1, 2])),
    ],
)
def test_wrong_calls_change_no_world(cause, call):
    envs, untouched = vector(reward_fn=ends_at_three), vector(reward_fn=ends_at_three)
    for each in (envs, untouched):
        each.reset(seed=0)
        each.step(np.array([3, 1, 1]))  # so that a reset is due
    with pytest.raises(ValueError, match=cause):
        call(envs)
    assert same(envs.step(ONES)[0], untouched.step(ONES)[0])


def test_a_reward_fn_that_is_not_for_batches():
    envs = vector(reward_fn=lambda _before, _actions, after: after.mean())
    envs.reset()
    with pytest.raises(ValueError, match="one for each of the 3 worlds"):
        envs.step(ONES)


def test_calls_out_of_order():
    envs = vector()
    with pytest.raises(ResetNeeded):
        envs.step(ONES)
    with pytest.raises(ResetNeeded):
        envs.reset(options={"reset_mask": np.array([True, False, True])})
    with pytest.raises(ValueError, match="starts from a picture"):
        vector("matrix-game").reset()
    envs.close()
    with pytest.raises(ClosedEnvironmentError):
        envs.reset()


def test_stable_baselines_ppo_learns_the_rewarded_action():
    from stable_baselines3 import PPO
    from stable_baselines3.common.env_util import make_vec_env

    options = TINY | CPU | {"steps": 1, "horizon": 8, "reward_fn": lambda _, a, __: a == 2}
    envs = make_vec_env(ID, n_envs=2, seed=0, env_kwargs=options)
    agent = PPO("MlpPolicy", envs, n_steps=64, n_epochs=4, gamma=0, learning_rate=3e-3, seed=0)
    agent.learn(768)
    returns = [episode["r"] for episode in agent.ep_info_buffer]
    assert np.mean(returns[:16]) < 4 < np.mean(returns[-16:])
