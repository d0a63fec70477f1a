"""Records a Gymnasium environment, or converts a Minari data set, as .npz episodes."""

import argparse
import fcntl
import itertools
import json
import os
import re
import sys
from collections.abc import Callable, Iterator, Sequence
from importlib import import_module
from pathlib import Path
from typing import Any

import numpy as np

from worldgen.episodes import Episode

NAME = re.compile(r"episode-(\d+)\.npz")


def numbers(pattern: str, form: str) -> Callable[[str], Any]:
    def parse(text: str) -> Any:
        if not (found := re.fullmatch(pattern, text.replace(" ", ""), re.IGNORECASE)):
            raise argparse.ArgumentTypeError(f"expected {form}, found {text!r}")
        values = tuple(map(int, found.groups()))
        return values if len(values) > 1 else values[0]

    return parse


def keyword(text: str) -> tuple[str, Any]:
    name, equals, value = text.partition("=")
    if not equals:
        raise argparse.ArgumentTypeError(f"expected NAME=VALUE, found {text!r}")
    try:
        return name, json.loads(value.lower() if value in ("True", "False") else value)
    except ValueError:
        return name, value


def make_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="worldgen-record", description=__doc__)
    add, side = parser.add_argument, r"([1-9]\d*)"
    positive = numbers(side, "a whole number from 1")
    add("source", metavar="ENV_ID", help="such as Pendulum-v1 or ALE/Pong-v5")
    add(
        "--minari", action="store_true", help="it is a local Minari data set's id or folder instead"
    )
    add(
        "-o",
        "--output",
        type=Path,
        default="episodes",
        metavar="DIR",
        help="added to (default: episodes)",
    )
    add("--episodes", type=positive, metavar="N", help="default: 100, or all of a data set")
    add("--steps", type=positive, metavar="N", help="stop after the episode that reaches N steps")
    add(
        "--max-steps",
        type=positive,
        metavar="N",
        help="of an episode (default: its limit, or 10,000)",
    )
    add(
        "--size",
        type=numbers(f"{side}x{side}", "WxH"),
        default=(64, 64),
        metavar="WxH",
        help="default: 64x64",
    )
    add(
        "--crop",
        type=numbers(rf"(\d+),(\d+),{side},{side}", "X,Y,W,H"),
        metavar="X,Y,W,H",
        help="before resizing",
    )
    add(
        "--hold",
        type=positive,
        default=1,
        metavar="N",
        help="hold each random action for 1 to N steps",
    )
    add(
        "--policy",
        metavar="MODULE:NAME",
        help="a function from a frame to an action, in place of random ones",
    )
    add(
        "--seed",
        type=numbers(r"(\d+)", "a whole number from 0"),
        default=0,
        help="episode i has seed + i",
    )
    add(
        "--set",
        type=keyword,
        action="append",
        default=[],
        metavar="NAME=VALUE",
        help="for gymnasium.make",
    )
    return parser


def action_fields(space: Any, actions: Sequence[Any]) -> dict[str, Any]:
    """Discrete actions become ids from 0. Any other is a vector, as Gymnasium flattens it."""
    from gymnasium import spaces

    if isinstance(space, spaces.Discrete):
        return {
            "actions": np.array(actions, np.int64).reshape(-1) - space.start,
            "action_count": int(space.n),
        }
    box = spaces.flatten_space(space)
    if not isinstance(box, spaces.Box):
        raise ValueError(f"actions of no fixed size cannot be recorded: {space}")
    vectors = np.array([spaces.flatten(space, action) for action in actions], np.float32)
    low, high = np.array([box.low, box.high], np.float32)
    return {"actions": vectors.reshape(-1, low.size), "action_low": low, "action_high": high}


def held_actions(space: Any, hold: int, seed: int) -> Iterator[Any]:
    space.seed(seed)
    random = np.random.default_rng([seed, 1])  # not the numbers that the space draws
    while True:
        yield from itertools.repeat(space.sample(), int(random.integers(1, hold + 1)))


def load_policy(text: str) -> Callable[[Any], Any]:
    module, _, name = text.partition(":")
    sys.path.append(os.getcwd())
    policy = getattr(import_module(module), name, None)
    if not callable(policy):
        raise ValueError(f"--policy {text}: expected MODULE:NAME, where NAME is a function")
    return policy


def played(args: argparse.Namespace, first: int) -> Iterator[Episode]:
    from worldgen.pixels import make

    policy = args.policy and load_policy(args.policy)
    with make(args.source, args.size, args.crop, **dict(args.set)) as env:
        limit = args.max_steps or (env.spec and env.spec.max_episode_steps) or 10_000
        for seed in itertools.count(args.seed + first):
            # Another seed than the environment's, or its start and its first action would be alike.
            random = held_actions(env.action_space, args.hold, seed + 2**32)
            frames, steps, done = [env.reset(seed=seed)[0]], [], False
            while not done:
                action = policy(frames[-1]) if policy else next(random)
                frame, reward, terminated, truncated, _ = env.step(action)
                frames.append(frame)
                steps.append((action, float(reward), terminated, truncated or len(frames) > limit))
                done = any(steps[-1][2:])
            actions, rewards, *ends = zip(*steps, strict=True)
            yield Episode(
                observations=np.stack(frames),
                rewards=np.array(rewards, np.float32),
                terminated=np.array(ends[0], bool),
                truncated=np.array(ends[1], bool),
                **action_fields(env.action_space, actions),
            )


def converted(args: argparse.Namespace) -> Iterator[Episode]:
    import minari
    from gymnasium.vector.utils import batch_space, iterate

    from worldgen.pixels import is_picture, picture_key, small_frames

    folder = Path(args.source) / "data"
    data = minari.MinariDataset(folder) if folder.is_dir() else minari.load_dataset(args.source)
    key = picture_key(data.observation_space)
    if key is None and not is_picture(data.observation_space):
        raise ValueError(
            f"{args.source}: its observations are not pictures: {data.observation_space}"
        )
    for episode in data.iterate_episodes():
        frames = episode.observations if key is None else episode.observations[key]
        actions = iterate(batch_space(data.action_space, len(episode.rewards)), episode.actions)
        yield Episode(
            observations=small_frames(np.asarray(frames), args.size, args.crop),
            rewards=np.asarray(episode.rewards, np.float32),
            terminated=np.asarray(episode.terminations, bool),
            truncated=np.asarray(episode.truncations, bool),
            **action_fields(data.action_space, list(actions)),
        )


def next_number(folder: Path) -> int:
    names = (NAME.fullmatch(file.name) for file in folder.glob("*"))
    return 1 + max((int(found[1]) for found in names if found), default=-1)


def record(args: argparse.Namespace) -> None:
    if args.minari and (args.policy or args.set or args.max_steps or args.hold > 1 or args.seed):
        raise ValueError("--policy, --set, --max-steps, --hold and --seed are not for --minari")
    first = next_number(args.output)
    count = args.episodes or (None if args.minari or args.steps else 100)
    episodes = itertools.islice(converted(args) if args.minari else played(args, first), count)
    opening = list(itertools.islice(episodes, 1))  # a wrong source leaves no folder behind
    args.output.mkdir(parents=True, exist_ok=True)
    lock = os.open(args.output, os.O_RDONLY)
    try:
        fcntl.flock(lock, fcntl.LOCK_EX)
        returns, steps = [], 0
        for number, episode in enumerate(
            itertools.chain(opening, episodes), next_number(args.output)
        ):
            episode.save(args.output / f"episode-{number:06}.npz")
            returns.append(0.0 if episode.rewards is None else float(episode.rewards.sum()))
            steps += len(episode.actions)
            if sys.stderr.isatty():
                print(f"\r{len(returns)} episodes, {steps} steps", end="", file=sys.stderr)
            if args.steps and steps >= args.steps:
                break
    finally:
        os.close(lock)
    mean = f", with a mean return of {np.mean(returns):.4g}" if returns else ""
    print(f"\r{args.output}: {len(returns)} episodes and {steps} steps{mean}", file=sys.stderr)


def main() -> None:
    parser = make_parser()
    args = parser.parse_args()
    try:
        from gymnasium.error import Error
    except ImportError:
        parser.exit(2, "error: recording needs Gymnasium: pip install gymnasium\n")
    try:
        record(args)
    except ModuleNotFoundError as error:
        parser.exit(2, f"error: {error}; install it with pip\n")
    except (Error, ImportError, OSError, TypeError, ValueError) as error:
        parser.exit(2, f"error: {error}\n")
    except KeyboardInterrupt:
        parser.exit(130, "\ninterrupted; the finished episodes are kept\n")


if __name__ == "__main__":
    main()
