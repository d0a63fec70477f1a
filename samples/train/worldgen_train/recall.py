"""Measures whether room models remember a wall's colour, in episodes that `worldgen batch` runs."""

import argparse
import json
import random
import tempfile
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from worldgen_train import room
from worldgen_train.command_line import (
    add_worldgen_options,
    exit_on_bad_input,
    positive,
    run_worldgen,
)
from worldgen_train.files import write_gif
from worldgen_train.spec import Spec

COLOUR_TOLERANCE = 0.35  # of each channel; the palette's levels are 1.1 apart
PICTURE_TOLERANCE = 0.25  # root mean square, between a frame and the true view in its colours
MOST_AWAY = 5000


@dataclass(frozen=True)
class Episode:
    """The player turns full circle, keeps one wall out of view, and turns back to face it."""

    actions: list[int]
    poses: list[int]
    wall: int
    before: int  # the frame of the opening turn that faces the wall
    away: int  # consecutive frames in which none of it is in view
    colours: list[int]  # of the walls, if the opening turn is a prompt


def plan_episode(seed: int, away: int, shares: Tensor, moves: list[list[int]]) -> Episode:
    chance = random.Random(seed)
    wall = seed % room.WALLS
    facing, hidden = wall * room.HEADINGS // room.WALLS, (shares[:, wall] == 0).tolist()
    actions: list[int] = []
    poses = [room.START]

    def take(action: int) -> None:
        actions.append(action)
        poses.append(moves[poses[-1]][action])

    turn = chance.choice((room.LEFT, room.RIGHT))
    for _ in range(room.HEADINGS):
        take(turn)
    before = [pose % room.HEADINGS for pose in poses[1:]].index(facing)
    while not hidden[poses[-1]]:
        take(turn)
    left = len(actions)
    while len(actions) - left + 1 < away:
        action = chance.randrange(len(room.ACTIONS))
        for _ in range(chance.randint(1, 4)):
            if hidden[moves[poses[-1]][action]]:
                take(action)
    turn = chance.choice((room.LEFT, room.RIGHT))
    absence = len(actions) - left + 1
    while poses[-1] % room.HEADINGS != facing:
        take(turn)
    take(room.STAY)
    colours = [chance.randrange(len(room.PALETTE)) for _ in range(room.WALLS)]
    return Episode(actions, poses[1:], wall, before, absence, colours)


def read_wall(views: room.Views, frame: Tensor, pose: int, wall: int) -> tuple[int, bool]:
    """The wall's nearest colour, and whether the frame [3, H, W] clearly shows it and the pose."""
    paint, rest = views.paint[pose].flatten(1), (frame.clamp(-1, 1) - views.fixed[pose]).flatten(1)
    colours = torch.linalg.solve(paint @ paint.T + 1e-3 * torch.eye(room.WALLS), paint @ rest.T)
    misfit = (rest - colours.T @ paint).square().mean().sqrt()
    distance, nearest = (room.PALETTE - colours[wall]).abs().amax(1).min(0)
    return int(nearest), bool(distance < COLOUR_TOLERANCE and misfit < PICTURE_TOLERANCE)


def score(views: room.Views, episodes: Sequence[Episode], clips: Iterator[Tensor]) -> str:
    """A row of the table."""
    pairs = [
        [read_wall(views, clip[at], episode.poses[at], episode.wall) for at in (episode.before, -1)]
        for episode, clip in zip(episodes, clips, strict=True)
    ]
    count = len(pairs)
    firsts, lasts = ([pair[i][0] for pair in pairs] for i in range(2))
    same = [first == last for first, last in zip(firsts, lasts, strict=True)]
    clear = [first[1] and last[1] for first, last in pairs]
    kept = sum(a and b for a, b in zip(same, clear, strict=True))
    # What a model scores that draws these same colours with no regard to the episode.
    luck = sum(firsts.count(c) * lasts.count(c) for c in range(len(room.PALETTE))) / count**2
    shares = f"{kept / count:.1%} | {sum(same) / count:.1%} | {luck:.1%}"
    return f"{kept} of {count} | {shares} | {count - sum(clear)}"


def render(
    args: argparse.Namespace, config: Path, views: room.Views, episodes: Sequence[Episode]
) -> Iterator[Tensor]:
    """Each episode's frames [F, 3, H, W], prompt included."""
    given = room.HEADINGS if args.prompted else 0
    with tempfile.TemporaryDirectory() as name:
        folder, jobs = Path(name), []
        for index, episode in enumerate(episodes):
            script = [str(action) for action in episode.actions]
            job = {"output": f"{index}.npy", "seed": args.seed + index}
            job |= {"frames": len(script) - given, "actions": ",".join(script[given:])}
            if given:
                poses, colours = torch.tensor([episode.poses[:given]]), episode.colours
                opening = views.draw(poses, room.PALETTE[colours][None])[0]
                np.save(folder / f"{index}-prompt.npy", opening.permute(0, 2, 3, 1).numpy())
                job |= {"prompt": f"{index}-prompt.npy", "prompt-actions": ",".join(script[:given])}
            jobs.append(job)
        (folder / "jobs.yaml").write_text(json.dumps({"jobs": jobs}))
        words = ["batch", str(folder / "jobs.yaml"), "--quiet", f"--config={config}"]
        words += [f"--steps={args.steps}"] if args.steps else []
        run_worldgen(args, *words)
        for index in range(len(episodes)):
            parts = [f"{index}-prompt.npy"] * bool(given) + [f"{index}.npy"]
            frames = np.concatenate([np.load(folder / part) for part in parts])
            yield torch.from_numpy(frames).permute(0, 3, 1, 2)


def run(args: argparse.Namespace) -> None:
    specs = [Spec.read(config) for config in args.configs]
    if any(spec.frame_shape != (3, specs[0].height, specs[0].width) for spec in specs):
        raise ValueError("the models must have frames of one size, with 3 channels")
    if args.away > MOST_AWAY or args.seed < 0:
        raise ValueError(f"--away may be at most {MOST_AWAY}, and --seed must be 0 or more")
    if args.gif and (args.gif.suffix.lower() != ".gif" or not args.gif.parent.is_dir()):
        raise ValueError(f"{args.gif}: --gif needs a .gif name in an existing folder")
    views, moves = room.Views.trace(specs[0].height, specs[0].width), room.moves().tolist()
    seeds = range(args.seed, args.seed + (1 if args.gif else args.episodes))
    episodes = [plan_episode(seed, args.away, views.shares, moves) for seed in seeds]
    if args.gif:
        clips = [list(render(args, config, views, episodes))[0] for config in args.configs]
        titles = ["window + retention" if s.retention_layers else "window only" for s in specs]
        write_gif(args.gif, [clip.permute(0, 2, 3, 1).numpy() for clip in clips], 5, titles)
        return
    print(f"Out of view for at least {min(episode.away for episode in episodes)} frames\n")
    print("| Model | Recalled | Share | Same colour | By chance | Unclear |")
    print("|---|---:|---:|---:|---:|---:|")
    for config in args.configs:
        row = score(views, episodes, render(args, config, views, episodes))
        print(f"| {config} | {row} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("configs", type=Path, nargs="+", metavar="CONFIG")
    add("--episodes", type=positive, default=200, help="default %(default)s")
    add("--away", type=positive, default=40, help="fewest frames out of view (default 40)")
    add("--prompted", action="store_true", help="take the opening turn from the game")
    add("--gif", type=Path, help="instead of scoring, show one episode of each model side by side")
    add("--seed", type=int, default=0, help="of the first episode")
    add("--steps", type=positive, help="of denoising (default: the config's)")
    add_worldgen_options(parser)
    with exit_on_bad_input(parser):
        run(parser.parse_args())


if __name__ == "__main__":
    main()
