"""Counts the balls that a Pong pilot returns, beside an idle and a random player, and times it."""

import argparse
import json
import tempfile
from pathlib import Path
from typing import Any

import numpy as np

from worldgen_train.command_line import (
    add_worldgen_options,
    exit_on_bad_input,
    positive,
    run_worldgen,
)
from worldgen_train.judge import Array, find_ball, find_paddle, read_frames

SIDE = 25.0  # a ball past this x is on the player's side; the paddle meets it at 27.5
LONGEST_MOVE = 2.5  # pixels a frame; a ball that goes further was served again
REACH = 6.5  # between the centres of ball and paddle: the game's 5.5, and a pixel for blur
STAY, MOVES = 1, (1, 2, 3)
TIMING_ROUNDS = 3


def count_returns(frames: Array) -> tuple[int, int]:
    """The balls that the player returned, and all that came to its side, in frames [F, H, W, 3].

    A ball is returned if it turns at the paddle and leaves the side whole. One that vanishes, or
    bounces off nothing, is missed. One that is still there in the last frame is not counted.
    """
    rgb = (np.clip(frames, -1, 1) + 1) * 127.5
    (x, whole), (y, _) = find_ball(rgb), find_ball(rgb.swapaxes(1, 2))
    at_paddle = np.abs(y - find_paddle(rgb)) <= REACH
    flew = np.append(False, whole[1:] & whole[:-1] & (np.abs(np.diff(x)) < LONGEST_MOVE))
    returned = reached = 0
    arrival = None
    for frame in range(1, len(frames)):
        if arrival is None and flew[frame] and x[frame - 1] < SIDE <= x[frame]:
            arrival = frame
        elif arrival is not None and whole[frame] and x[frame] < SIDE:
            turn = arrival + int(x[arrival:frame].argmax())
            returned += bool(flew[arrival : frame + 1].all() and at_paddle[turn])
            reached, arrival = reached + 1, None
    return returned, reached


def worldgen(args: argparse.Namespace, *words: str) -> dict[str, Any]:
    return run_worldgen(args, *words, "--quiet", f"--config={args.config}")


def player_keys(args: argparse.Namespace, player: str, seed: int) -> dict[str, str]:
    """Of a job."""
    if player == "pilot":  # a path in a jobs file would start at that file's folder
        pilot = Path(args.pilot)
        return {"pilot": str(pilot.resolve()) if pilot.is_file() else args.pilot}
    moves = np.random.default_rng(seed).choice(MOVES, args.frames) if player == "random" else [STAY]
    return {"actions": ",".join(map(str, moves))}


def play(args: argparse.Namespace, player: str) -> tuple[int, int, float]:
    """The balls returned, those that came, and the batch's frames a second."""
    with tempfile.TemporaryDirectory() as name:
        folder, seeds = Path(name), range(args.seed, args.seed + args.rollouts)
        jobs = [{"output": f"{s}.npy", "seed": s, **player_keys(args, player, s)} for s in seeds]
        (folder / "jobs.yaml").write_text(json.dumps({"jobs": jobs}))
        summary = worldgen(args, "batch", str(folder / "jobs.yaml"), f"--frames={args.frames}")
        counts = [count_returns(read_frames(folder / f"{seed}.npy")) for seed in seeds]
    returned, reached = map(sum, zip(*counts, strict=True))
    return returned, reached, summary["frames_per_second"]


def single_rates(args: argparse.Namespace) -> tuple[float, float]:
    """Frames a second of one world, with the pilot and idle: the best of runs taken in turn."""
    with tempfile.TemporaryDirectory() as name:
        words = [f"--frames={args.timed_frames}", f"--output={name}/frames.npy"]
        rates = [
            worldgen(args, *words, player)["frames_per_second"]
            for _ in range(TIMING_ROUNDS)
            for player in (f"--pilot={args.pilot}", f"--actions={STAY}")
        ]
    return max(rates[::2]), max(rates[1::2])


def time_row(worlds: int, piloted: float, idle: float) -> str:
    return f"| {worlds} | {1000 / idle:.4g} | {1000 / piloted:.4g} | {idle / piloted - 1:.1%} |"


def run(args: argparse.Namespace) -> None:
    if args.seed < 0 or args.frames < 2:
        raise ValueError("--seed must be 0 or more, and --frames 2 or more")
    print(f"{args.rollouts} rollouts of {args.frames} frames\n")
    print("| Player | Returned | Share |\n|---|---:|---:|")
    rates = {}
    for player in ("pilot", "idle", "random"):
        returned, reached, rates[player] = play(args, player)
        share = f"{returned / reached:.1%}" if reached else "-"
        print(f"| {player} | {returned} of {reached} | {share} |", flush=True)
    print("\n| Worlds | ms a frame, idle | With the pilot | Extra |\n|---:|---:|---:|---:|")
    print(time_row(args.rollouts, rates["pilot"], rates["idle"]), flush=True)
    print(time_row(1, *single_rates(args)))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("--pilot", default="configs/pong-pilot.yaml", help="default %(default)s")
    add("--config", default="configs/pong.yaml", help="default %(default)s")
    add("--rollouts", type=positive, default=32, help="of each player (default %(default)s)")
    add("--frames", type=positive, default=1000, help="of each rollout (default %(default)s)")
    add("--timed-frames", type=positive, default=5000, help="of one world (default %(default)s)")
    add("--seed", type=int, default=0, help="of the first rollout")
    add_worldgen_options(parser)
    with exit_on_bad_input(parser):
        run(parser.parse_args())


if __name__ == "__main__":
    main()
