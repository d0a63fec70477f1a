"""Frames and actions as PyTorch tensors, on the CPU and on a GPU.

Without a GPU its cases are skipped, unless WORLDGEN_DEVICE is cuda: then they fail.
"""

import gc
import os
import threading

import gymnasium
import numpy as np
import pytest
import torch
import worldgen
from models import FAMILIES, PONG, TINY, display, play, program_floats, same, started

HAS_GPU = torch.cuda.is_available() or os.environ.get("WORLDGEN_DEVICE") == "cuda"
needs_gpu = pytest.mark.skipif(not HAS_GPU, reason="needs an NVIDIA GPU")
SLOW = 200_000_000  # clock cycles for which a stream is kept busy


@pytest.fixture(scope="module", params=["cpu", pytest.param("cuda", marks=needs_gpu)])
def engine(request):
    return worldgen.Engine(**TINY, device=request.param, threads=1)


@pytest.fixture(scope="module")
def pong():
    return worldgen.Engine(**PONG, device="cuda")


def on_host(frames):
    return torch.from_dlpack(frames).cpu().numpy()


@needs_gpu
@pytest.mark.parametrize("family", [*FAMILIES, "pong"])
def test_the_same_bytes_as_the_program(family):
    model, start, actions = FAMILIES.get(family, (PONG, {}, ["up", "down"] * 20))
    engine = worldgen.Engine(**model, device="cuda")
    world = started(engine, 7, **start)
    as_floats, kept, last, tried = world.fork(4)
    frames = play(world, actions)
    expected = program_floats(len(frames), actions, seed=7, device="cuda", **model, **start)
    assert same(frames, display(expected))
    assert same(play(as_floats, actions, floats=True), expected)
    assert same(np.concatenate([on_host(kept.step(a, on_device=True)) for a in actions]), frames)
    assert same(on_host(engine.rollout(tried, [actions] * 2, on_device=True))[1], frames)
    for action in actions:
        frame = engine.step([last], [action], last_frame=True, on_device=True)
    assert same(on_host(frame)[0], frames[-1])


@pytest.mark.parametrize("floats", [False, True])
def test_dlpack_makes_no_copy(engine, floats):
    frames = engine.world(3).step(1, floats=floats, on_device=True)
    first, second = torch.from_dlpack(frames), torch.from_dlpack(frames)
    assert first.device == torch.device(engine.device) and first.is_contiguous()
    assert same(first.cpu().numpy(), engine.world(3).step(1, floats=floats))
    first.zero_()
    assert first.data_ptr() == second.data_ptr() and not second.any()


def test_returned_frames_are_never_overwritten(engine):
    world, twin = engine.world(), engine.world()
    tensors = [torch.from_dlpack(world.step(step % 4, on_device=True)) for step in range(12)]
    arrays = [twin.step(step % 4) for step in range(12)]
    del tensors[::2], arrays[::2]  # whose memory may now be reused
    copies = [array.copy() for array in arrays]
    for _ in range(12):
        world.step(1, on_device=True), twin.step(1)
    for tensor, array, copy in zip(tensors, arrays, copies, strict=True):
        assert same(tensor.cpu().numpy(), copy) and same(array, copy)


def test_frames_outlive_their_engine(engine):
    other = worldgen.Engine(**TINY, device=engine.device, threads=1)
    frames = torch.from_dlpack(other.world().step(1, on_device=True))
    del other
    gc.collect()
    assert same(frames.cpu().numpy(), engine.world().step(1))


def test_actions_and_prompts_may_be_tensors(engine):
    actions = torch.tensor([[1, 2], [3, 0], [2, 2]], device=engine.device)
    world = engine.world()
    expected = engine.rollout(world, actions.tolist())
    assert same(engine.rollout(world, actions), expected)
    assert same(engine.step(world.fork(3), actions[:, 0].int()), expected[:, :1])
    assert same(world.fork().step(actions[1, 0]), expected[1, :1])
    from_tensor, from_array = world.fork(2)
    from_tensor.prompt(torch.tensor(expected[0], device=engine.device), actions[0])
    from_array.prompt(expected[0], [1, 2])
    assert same(from_tensor.step(1), from_array.step(1))


def test_an_environment_on_the_device(engine):
    def reward_fn(_before, actions, after):
        return after[:, 0, 0, 0] + actions

    ours, theirs = (
        gymnasium.make_vec(
            "worldgen/World-v0", 3, config=engine, horizon=2, reward_fn=reward_fn, on_device=there
        )
        for there in (True, False)
    )
    seen = [(ours.reset(seed=1)[0], theirs.reset(seed=1)[0])]
    for step in range(7):
        actions = np.array([1, 2, step % 4])
        a, b = ours.step(torch.tensor(actions, device=engine.device)), theirs.step(actions)
        assert all(same(x, y) for x, y in zip(a[1:4], b[1:4], strict=True))
        seen.append((a[0], b[0]))
        if step == 0:  # so that later steps reset some worlds and step others
            options = {"reset_mask": np.array([False, True, False])}
            seen.append((ours.reset(options=options)[0], theirs.reset(options=options)[0]))
    for tensor, array in seen:
        assert tensor.device == torch.device(engine.device) and same(tensor.cpu().numpy(), array)


@needs_gpu
def test_any_stream_may_read_frames_at_once(pong):
    worlds, twins = (pong.world().fork(256, seed=0) for _ in range(2))
    for _ in range(5):
        with torch.cuda.stream(torch.cuda.Stream()):
            read = torch.from_dlpack(pong.step(worlds, [2] * 256, on_device=True)).clone()
            assert same(read.cpu().numpy(), pong.step(twins, [2] * 256))


@needs_gpu
def test_dropped_frames_stay_whole_for_a_stream_that_has_yet_to_read_them(pong):
    world, expected = pong.world(), pong.world().step("up")
    with torch.cuda.stream(torch.cuda.Stream()):
        frames = torch.from_dlpack(world.step("up", on_device=True))
        torch.cuda._sleep(SLOW)
        read = frames.clone()
        del frames
        later = [world.step("down", on_device=True) for _ in range(4)]
        assert same(read.cpu().numpy(), expected) and not same(on_host(later[0]), expected)


@needs_gpu
def test_actions_that_a_stream_has_yet_to_write_are_waited_for(pong):
    with torch.cuda.stream(torch.cuda.Stream()):
        actions = torch.zeros(2, dtype=torch.long, device=pong.device)
        torch.cuda._sleep(SLOW)
        frames = pong.step(pong.world().fork(2), actions.add_(2))
    assert same(frames[1], pong.world().step(2))


@needs_gpu
def test_forks_are_whole_though_their_parent_goes_on_at_once(pong):
    world = pong.world()
    play(world, ["up"] * 35)
    forks = world.fork(256)
    expected = world.step("down")
    del world
    assert all(same(frames, expected) for frames in pong.step(forks, ["down"] * 256))


@needs_gpu
def test_another_thread_may_drop_frames_while_graphs_are_captured():
    engine = worldgen.Engine(**PONG, device="cuda")
    world = engine.world()
    held = [world.step(1, on_device=True) for _ in range(200)]
    expected, done = world.fork().step(1), threading.Event()

    def drop():
        while held and not done.wait(0.001):
            held.pop()

    thread = threading.Thread(target=drop)
    thread.start()
    try:
        for count in (2, 3, 5, 9, 17, 33, 65):
            assert same(engine.step(world.fork(count), [1] * count)[-1], expected)
    finally:
        done.set()
        thread.join()


@needs_gpu
def test_the_memory_of_the_gpu_is_flat(pong):
    """It assumes that no other process is filling the card."""
    world = pong.world()

    def free_after(turns):
        for _ in range(turns):
            pong.step(world.fork(16), [1] * 16, floats=True, on_device=True)
            pong.rollout(world, [[2, 3]] * 16, floats=True, on_device=True)
            world.reset()
        return torch.cuda.mem_get_info(pong.device)[0]

    assert free_after(5) - free_after(200) < 16e6
