"""Measures what the Python package adds to the program's time, and whether its memory grows.

It needs Gymnasium and, with --device cuda, PyTorch.
"""

import argparse
import json
import os
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path
from statistics import median
from typing import Any

import gymnasium
import numpy as np
import worldgen

Figures = dict[str, float]

TINY = Path(__file__).resolve().parents[1] / "tests/data/golden/dit-rope/config.yaml"
# The shortest step there is, so that microseconds show.
QUICKEST = {"config": TINY, "device": "cpu", "threads": 1, "steps": 1, "commit": "last-step"}
ROUNDS = 5  # the two sides take turns, so that a busy moment does not hit only one


def program_bench(options: dict[str, Any], worlds: int, seconds: float) -> Any:
    words = [f"--{name}={value}" for name, value in options.items()]
    words += [f"--batch={worlds}", f"--seconds={seconds}", "--json", "--quiet"]
    return json.loads(subprocess.check_output([sys.executable, "-m", "worldgen", "bench", *words]))


def median_seconds(call: Callable[[], object], seconds: float) -> float:
    times: list[float] = []
    end = time.perf_counter() + seconds
    while len(times) < 3 or time.perf_counter() < end:
        start = time.perf_counter()
        call()
        times.append(time.perf_counter() - start)
    return median(times)


def side_by_side(
    options: dict[str, Any], worlds: int, step: Callable[[], object], seconds: float
) -> tuple[float, float]:
    """Seconds a step with full windows, in `worldgen bench` and here: each one's best round."""
    theirs, ours = [], []
    for turn in range(ROUNDS):
        report = program_bench(options, worlds, seconds / ROUNDS)
        theirs.append(report["results"][0]["median_ms"] / 1e3)
        for _ in range(report["cached_frames"] if turn == 0 else 1):
            step()
        ours.append(median_seconds(step, seconds / ROUNDS))
    return min(theirs), min(ours)


def vector_environment(options: dict[str, Any], args: argparse.Namespace) -> Figures:
    envs = gymnasium.make_vec("worldgen/World-v0", args.worlds, horizon=None, **options)
    envs.reset(seed=0)
    actions = envs.action_space.sample()
    theirs, ours = side_by_side(options, args.worlds, lambda: envs.step(actions), args.seconds)
    envs.close()
    return {
        "bench_steps_per_second": args.worlds / theirs,
        "environment_steps_per_second": args.worlds / ours,
        "percent_of_bench": 100 * theirs / ours,
    }


def waiter(device: str) -> Callable[[], object]:
    """fork() only starts the copies on a GPU. What this returns waits for them."""
    if device == "cpu":
        return lambda: None
    import torch

    torch.cuda.synchronize(device)  # the first call also starts PyTorch's CUDA
    return lambda: torch.cuda.synchronize(device)


def forks(options: dict[str, Any], args: argparse.Namespace) -> Figures:
    engine = worldgen.Engine(**options)
    world, wait = engine.world(), waiter(engine.device)
    for _ in range(program_bench(options, 1, 0.01)["cached_frames"]):
        world.step()
    times = []
    for _ in range(21):
        start = time.perf_counter()
        copies = world.fork(args.worlds)
        wait()
        times.append(1e3 * (time.perf_counter() - start))
        del copies  # the next ones reuse their memory
    return {"first_ms": times[0], "median_ms": median(times[1:]), "slowest_ms": max(times[1:])}


def step_overhead(_options: dict[str, Any], args: argparse.Namespace) -> Figures:
    world = worldgen.Engine(**QUICKEST).world()  # type: ignore[arg-type]
    theirs, ours = side_by_side(QUICKEST, 1, lambda: world.step(1), args.seconds)
    return {"cpp_us": 1e6 * theirs, "python_us": 1e6 * ours, "added_us": 1e6 * (ours - theirs)}


def resident_mb() -> float:
    return int(Path("/proc/self/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE") / 1e6


def memory(_options: dict[str, Any], args: argparse.Namespace) -> Figures:
    """Each turn takes 20 steps: 4 in the environment, which resets itself, and 16 in forks."""
    envs: Any = gymnasium.make_vec("worldgen/World-v0", 4, horizon=7, **QUICKEST)
    envs.reset(seed=0)
    actions = np.ones((4, 3), int)

    def run(steps: int) -> float:
        for _ in range(steps // 20):
            envs.step(actions[:, 0])
            envs.engine.step(envs.worlds[0].fork(4, seed=1), actions[:, 0])
            envs.engine.rollout(envs.worlds[1], actions)
        return resident_mb()

    before, after = run(2000), run(args.steps)
    return {"steps": args.steps, "before_mb": before, "after_mb": after, "grown_mb": after - before}


PARTS = {"vector": vector_environment, "fork": forks, "overhead": step_overhead, "memory": memory}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="cpu", help="cpu or cuda, for vector and fork")
    parser.add_argument("--config", default="pong", help="the model for those two")
    parser.add_argument("--threads", type=int, help="on the CPU (default: one a core)")
    parser.add_argument("--worlds", type=int, help="default: 256 on a GPU, and 4 on the CPU")
    parser.add_argument("--seconds", type=float, default=5, help="for each side of a comparison")
    parser.add_argument("--steps", type=int, default=100_000, help="over which memory is watched")
    parser.add_argument("--only", nargs="+", choices=PARTS, default=list(PARTS))
    parser.add_argument("--json", action="store_true")
    args = parser.parse_args()
    if args.worlds is None:
        args.worlds = 4 if args.device == "cpu" else 256
    options = {"config": args.config, "device": args.device}
    if args.threads is not None:
        options["threads"] = args.threads

    try:
        report = {"device": worldgen.Engine(**options).description, "worlds": args.worlds}
        figures = {name: PARTS[name](options, args) for name in args.only}
    except (ValueError, subprocess.CalledProcessError) as error:
        parser.exit(2, f"error: {error}\n")
    if args.json:
        print(json.dumps(report | figures))
        return
    print(f"{args.config}, {args.worlds} worlds, {report['device']}")
    for part, rows in figures.items():
        for name, value in rows.items():
            print(f"{part:10}{name.replace('_', ' '):30}{value:12,.2f}")


if __name__ == "__main__":
    main()
