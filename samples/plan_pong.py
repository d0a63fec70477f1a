"""Plays Pong by trying each move in a fork of the world. Usage: plan_pong.py [FRAMES [VIDEO]]"""

import sys
from typing import Any

import numpy as np
import worldgen

MOVES = ["stay", "up", "down"]
HORIZON, HELD = 6, 3  # steps that a move is tried for, and then played for


def row_of(mask: Any) -> Any:
    """The mean row of the true pixels of [..., H, W]."""
    counts = mask.sum(-1)
    return counts @ np.arange(counts.shape[-1]) / np.maximum(counts.sum(-1), 1)


def distance(video: Any) -> Any:
    """How far our cyan paddle is from the white ball's row, in each frame."""
    red, green = video[..., 0] > 150, video[..., 1] > 150
    return np.abs(row_of(green & ~red) - row_of(green & red))


engine = worldgen.Engine("pong")
world = engine.world(seed=7)
played = [world.step("stay")]
while len(played) < (int(sys.argv[1]) if sys.argv[1:] else 150):
    futures = engine.rollout(world, [[move] * HORIZON for move in MOVES])  # a fork for each row
    best = MOVES[distance(futures).mean(axis=1).argmin()]
    played += [world.step(best) for _ in range(HELD)]
worldgen.save_video(sys.argv[2] if sys.argv[2:] else "out.mp4", played, engine.fps)
