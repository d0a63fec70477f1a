"""Forks, reseeding and rollouts."""

import copy
import gc

import numpy as np
import pytest
import worldgen
from models import CPU, FAMILIES, TINY, on_cpu, play, same, started


@pytest.fixture
def world(engine):
    world = engine.world(7)
    play(world, [1, 2, 3, 1, 2])  # more than its window
    return world


def test_forks_share_their_parents_noise_and_nothing_else(engine, world):
    forks = [*world.fork(2), copy.copy(world), copy.deepcopy(world)]
    frames = engine.step(forks, [1, 2, 1, 1])
    assert (world.steps, forks[0].steps) == (5, 6) and not same(frames[0], frames[1])
    assert same(frames[[0, 2, 3]], np.stack([world.step(1)] * 3))


def test_seeds_give_forks_their_own_noise(engine, world):
    forks = world.fork(3, seed=10)
    assert [fork.seed for fork in forks] == [10, 11, 12] and world.seed == 7
    frames = engine.step(forks, [1, 1, 1])
    assert not same(frames[0], frames[1])
    for seeds in ([12, 10], np.array([12, 10]), iter([12, 10])):
        assert same(engine.step(world.fork(2, seeds), [1, 1]), frames[[2, 0]])
    world.reseed(11)
    assert same(world.step(1), frames[1])


def test_seeds_wrap_around(world):
    assert [fork.seed for fork in world.fork(2, seed=2**64 - 1)] == [2**64 - 1, 0]


def test_a_fork_outlives_its_parent_and_its_engine(engine):
    fork = worldgen.Engine(**TINY, **CPU).world(3).fork()
    gc.collect()
    assert same(fork.step(1), engine.world(3).step(1))


@pytest.mark.parametrize("family", FAMILIES)
def test_a_rollout_is_forks_that_step(family):
    _, start, (a, b, c) = FAMILIES[family]
    world = started(on_cpu(family), **start)
    video = world.engine.rollout(world, [[a, b], [c, a]])
    assert world.steps == 0 and same(video[1], play(world.fork(), [c, a]))
    assert same(video[0], play(world, [a, b]))


def test_a_rollout_of_more_candidates_than_run_at_once(engine, world):
    actions = np.random.default_rng(0).integers(4, size=(70, 2))
    video = engine.rollout(world, actions, seed=100, floats=True)
    forks = world.fork(70, seed=100)
    steps = [engine.step(forks, column, floats=True) for column in actions.T]
    assert video.shape == (70, 2, 12, 12, 3) and same(video, np.concatenate(steps, axis=1))


def test_a_candidate_may_be_a_script(engine, world):
    assert same(engine.rollout(world, ["1*2,3"]), engine.rollout(world, [[1, 1, 3]]))


def test_outcomes_are_the_rewards_of_forks():
    engine = on_cpu("vectors")
    world, actions = engine.world(), np.random.default_rng(0).random((3, 4, 2))
    rewards, ends = engine.outcomes(world, actions, seed=5)
    assert rewards.shape == ends.shape == (3, 4) and len(np.unique(rewards)) == 12
    fork = world.fork(seed=7)
    for step, action in enumerate(actions[2]):
        fork.step(action)
        assert (fork.reward, fork.end_probability) == (rewards[2, step], ends[2, step])
        assert fork.terminated == (ends[2, step] > 0.5)
