"""Threads, signals, forked processes and memory."""

import json
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
import worldgen
from models import CPU, ROOT, TINY, play, same

PATIENCE = 120  # seconds; only a hang should reach it


def in_new_process(script):
    """The script has `engine` and `world`. Signals and forks would disturb pytest's own process."""
    start = f"""if True:
        import os, signal, sys, threading, time, worldgen
        engine = worldgen.Engine({str(TINY["config"])!r}, device="cpu", threads=2)
        world = engine.world()"""
    line = [sys.executable, "-W", "ignore::DeprecationWarning", "-c", start + script]
    result = subprocess.run(line, capture_output=True, text=True, timeout=PATIENCE)
    assert (result.returncode, result.stderr) == (0, "")
    return result.stdout


@pytest.mark.parametrize("work", ["step", "rollout"])
def test_a_second_thread_runs_during_a_step_and_is_refused(engine, work):
    """It can find the engine busy only if the step has given up the GIL."""
    world, other, *dropped = engine.world(steps=50).fork(20)
    done = threading.Event()

    def keep_busy():
        while not done.is_set():
            try:
                world.step(1) if work == "step" else engine.rollout(world, [[1, 2]])
            except RuntimeError as error:  # this thread may be the one that comes second
                assert "in use by another thread" in str(error)

    calls = [other.reset, other.fork, engine.world, lambda: other.save("state")]
    calls += [lambda: other.step(1), lambda: engine.rollout(other, [[1]])]
    deadline = time.monotonic() + PATIENCE
    with ThreadPoolExecutor(1) as pool:
        running = pool.submit(keep_busy)
        try:
            for call in calls:
                with pytest.raises(RuntimeError, match="in use by another thread"):
                    while time.monotonic() < deadline:
                        call()
                        time.sleep(0.001)
                dropped.pop()  # any thread may drop a world at any time
        finally:
            done.set()
        running.result()
    other.reset()
    assert same(other.step(1), engine.world(steps=50).step(1))


def test_threads_with_their_own_engines_or_with_a_lock(engine):
    lock = threading.Lock()

    def own(seed):
        return play(worldgen.Engine(**TINY, **CPU).world(seed), [1] * 20)

    def shared(seed):
        with lock:
            return play(engine.world(seed), [1] * 20)

    with ThreadPoolExecutor(3) as pool:
        pairs = list(zip(pool.map(own, range(3)), pool.map(shared, range(3)), strict=True))
    assert all(same(*pair) for pair in pairs)


def test_ctrl_c_ends_a_rollout_that_would_take_hours():
    assert "interrupted 0 True" in in_new_process("""
        signal.signal(signal.SIGINT, signal.default_int_handler)
        world = engine.world(steps=1000)
        expected = world.fork().step(1)

        def interrupt():
            while True:
                time.sleep(0.01)
                try:
                    world.seed
                except RuntimeError:  # the rollout has begun
                    return os.kill(os.getpid(), signal.SIGINT)

        threading.Thread(target=interrupt).start()
        try:
            engine.rollout(world, ["1*100000"])
        except KeyboardInterrupt:
            print("interrupted", world.steps, (world.step(1) == expected).all())""")


def test_a_forked_process_needs_its_own_engine():
    assert "before the process forked" in in_new_process("""
        world.step(1)
        if os.fork() == 0:
            try:
                world.step(1)
            except RuntimeError as error:
                print(error)
            sys.exit()
        assert os.wait()[1] == 0
        world.step(1)""")


@pytest.mark.parametrize("work", ["world.step(1)", "engine.rollout(world, ['1*100000'])"])
def test_python_may_exit_while_a_daemon_thread_works(work):
    assert "leaving" in in_new_process(f"""
        class Slow:  # keeps Python exiting for longer than a step takes
            def __del__(self, sleep=time.sleep):
                sleep(0.2)

        def forever(engine, world):
            while True:
                {work}

        sys.slow = Slow()
        threading.Thread(target=forever, args=(engine, world), daemon=True).start()
        time.sleep(0.1)
        print("leaving")""")


def test_memory_is_flat_over_steps_resets_and_forks():
    """A leak of one frame for each step would be 2 MB."""
    line = [sys.executable, ROOT / "samples/benchmark_python.py", "--config", TINY["config"]]
    line += ["--only", "memory", "--steps", "5000", "--json"]
    assert json.loads(subprocess.check_output(line))["memory"]["grown_mb"] < 0.5
