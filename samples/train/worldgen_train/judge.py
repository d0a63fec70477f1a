"""Scores a rollout of the sample Pong model against the game's rules. Needs NumPy alone."""

import argparse
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]

FRAME_SHAPE = (32, 32, 3)
MOVES = np.array([0, 0, -1, 1])  # pixels down for each action: unknown, stay, up, down


def find_ball(rgb: Array) -> tuple[Array, Array]:
    """The ball's x in each frame, and whether the white pixels make up one whole ball."""
    axis = np.arange(rgb.shape[1]) + 0.5
    white = np.clip((rgb.min(-1) - 100) / 155, 0, 1)
    mass = white.sum((1, 2)) + 1e-6
    x, y = (white.sum(other) @ axis / mass for other in (1, 2))
    distance = (axis - x[:, None, None]) ** 2 + (axis[:, None] - y[:, None, None]) ** 2
    spread = (white * distance).sum((1, 2)) / mass
    return x, (mass > 3) & (mass < 12) & (spread < 3)


def find_paddle(rgb: Array) -> Array:
    """The y of the player's cyan paddle in each frame."""
    cyan = np.clip((rgb[:, :, 29:31, 1] - rgb[:, :, 29:31, 0] - 30) / 160, 0, 1).sum(2)
    return np.asarray(cyan @ (np.arange(rgb.shape[1]) + 0.5) / (cyan.sum(1) + 1e-6))


def share(good: Array, judged: Array) -> float:
    return float(good[judged].sum() / max(1, judged.sum()))


def scores(frames: Array, actions: Array) -> dict[str, float]:
    """Shares of frames with one whole ball, a ball that keeps its speed, and a paddle that obeys.

    Frames are [F, H, W, 3] in [-1, 1], and actions are one id for each frame.
    """
    rgb = (np.clip(frames, -1, 1) + 1) * 127.5
    x, whole = find_ball(rgb)
    paddle = find_paddle(rgb)
    in_play = (np.abs(x[:-1] - 16) < 10) & whole[:-1]
    judged = (actions[1:] != 0) & (x[1:] < 27) & (x[:-1] < 27)  # the ball can hide the paddle
    expected = np.clip(paddle[:-1] + MOVES[actions[1:]], 4, 28)
    return {
        "ball": float(whole.mean()),
        "motion": share(np.abs(np.abs(np.diff(x)) - 0.8) < 0.4, in_play),
        "control": share(np.abs(paddle[1:] - expected) < 0.5, judged),
    }


def read_frames(path: Path) -> Array:
    try:
        frames = np.asarray(np.load(path))
    except (ValueError, EOFError) as error:
        raise ValueError(f"{path}: not a whole .npy file of numbers") from error
    if frames.dtype.kind != "f" or frames.shape[1:] != FRAME_SHAPE or len(frames) < 2:
        raise ValueError(
            f"{path}: holds {frames.dtype} {list(frames.shape)}; "
            "the judge needs floats of [2 or more, 32, 32, 3]"
        )
    return frames


def read_actions(path: Path, count: int) -> Array:
    stored = path.read_bytes()
    utf16 = stored.startswith((b"\xff\xfe", b"\xfe\xff"))
    text = stored.decode("utf-16" if utf16 else "utf-8-sig", errors="replace")
    words = text.replace(",", " ").split()
    for index, word in enumerate(words, 1):
        if word not in ("0", "1", "2", "3"):
            raise ValueError(f"{path}: action {index} is {word[:20]!r}; it must be 0, 1, 2 or 3")
    if len(words) < count:
        raise ValueError(f"{path}: has {len(words)} actions, but there are {count} frames")
    return np.array([int(word) for word in words[:count]])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("frames", type=Path, help=".npy written by worldgen")
    parser.add_argument("actions", type=Path, help="text with one action id for each frame")
    args = parser.parse_args()
    try:
        frames = read_frames(args.frames)
        actions = read_actions(args.actions, len(frames))
    except (OSError, ValueError) as error:
        parser.exit(2, f"error: {error}\n")
    print(" ".join(f"{name} {score:.3f}" for name, score in scores(frames, actions).items()))


if __name__ == "__main__":
    main()
