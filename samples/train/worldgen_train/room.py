"""The game behind the room model: a square room, seen in first person.

Each wall has a random colour for the episode, and a fixed mark that tells it from the others. The
player stands on a grid and faces one of 8 ways, so every view is drawn once, in advance.
A frame's action is the move that led to it.
"""

import math
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional as nn

ACTIONS = ("stay", "left", "right", "forward", "back")
STAY, LEFT, RIGHT, FORWARD, BACK = range(len(ACTIONS))
WALLS, HEADINGS = 4, 8  # heading 2w faces wall w, and headings count to the right
REACH = 1  # of the grid, in steps from the centre
SIDE = 2 * REACH + 1
POSES = SIDE * SIDE * HEADINGS
START = (REACH * SIDE + REACH) * HEADINGS  # the centre, facing wall 0
HALF_WIDTH, HALF_HEIGHT = 3.25, 1.5  # in steps
# Both change in hue across the room, so that any part of a view tells the pose.
CEILING, FLOOR = 0.35, -0.35
HUE_BY_X, HUE_BY_Y = (0.17, -0.17, 0.0), (0.0, 0.0, 0.17)
# The corners of a cube, so that each channel of a wall is high or low.
PALETTE = 0.55 * torch.tensor([[r, g, b] for r in (-1, 1) for g in (-1, 1) for b in (-1, 1)])


def all_poses() -> tuple[Tensor, Tensor, Tensor]:
    """x, y and heading, each [POSES]. Wall 0 lies towards +y and wall 1 towards +x."""
    pose = torch.arange(POSES)
    return pose // HEADINGS // SIDE - REACH, pose // HEADINGS % SIDE - REACH, pose % HEADINGS


def moves() -> Tensor:
    """[POSES, actions]: where each action leads."""
    x, y, heading = (part[:, None] for part in all_poses())
    turn, walk = torch.tensor([0, -1, 1, 0, 0]), torch.tensor([0, 0, 0, 1, -1])
    angle = heading * (2 * math.pi / HEADINGS)
    x = (x + walk * angle.sin().round().long()).clamp(-REACH, REACH)
    y = (y + walk * angle.cos().round().long()).clamp(-REACH, REACH)
    return ((x + REACH) * SIDE + y + REACH) * HEADINGS + (heading + turn) % HEADINGS


def is_marked(wall: Tensor, across: Tensor, up: Tensor) -> Tensor:
    """An emblem in the middle of each wall, and a stripe along its top or bottom."""
    u, v = across.abs() / 0.8, up.abs() / 0.8
    disc, diamond = u * u + v * v < 1.0, u + v < 1.2
    cross = (torch.minimum(u, v) < 0.35) & (torch.maximum(u, v) < 1.1)
    bars = (u > 0.35) & (u < 1.0) & (v < 1.0)
    emblem = torch.where(
        wall < 2, torch.where(wall == 0, disc, cross), torch.where(wall == 2, bars, diamond)
    )
    return emblem | (torch.where(wall < 2, up, -up) > 1.15)


@dataclass(frozen=True)
class Views:
    fixed: Tensor  # [POSES, 3, H, W]: the picture with the walls' paint left at 0
    paint: Tensor  # [POSES, WALLS, H, W]: the share of each pixel that is a wall's paint
    shares: Tensor  # [POSES, WALLS]: the share of the picture that each wall takes

    @classmethod
    def trace(cls, height: int, width: int, device: str = "cpu") -> "Views":
        """With a field of view of 90 degrees, and four rays a pixel."""
        x, y, heading = (part.to(device)[:, None, None] for part in all_poses())
        right = ((torch.arange(2 * width, device=device) + 0.5) / width - 1)[None, None]
        rise = (1 - (torch.arange(2 * height, device=device) + 0.5) / height)[None, :, None]
        angle = heading * (2 * math.pi / HEADINGS)
        dx, dy = angle.sin() + right * angle.cos(), angle.cos() - right * angle.sin()
        to_x, to_y = ((HALF_WIDTH - p * d.sign()) / d.abs() for p, d in ((x, dx), (y, dy)))
        depth = torch.minimum(to_x, to_y)
        wall = torch.where(to_y < to_x, 2 * (dy < 0), 1 + 2 * (dx < 0))
        across, up = torch.where(to_y < to_x, x + depth * dx, y + depth * dy), depth * rise
        on_wall = up.abs() < HALF_HEIGHT
        marked = on_wall & is_marked(wall, across, up)

        def pixels(rays: Tensor) -> Tensor:
            return nn.avg_pool2d(rays.float(), 2)

        fixed = pixels(marked * (1 - 2 * (wall % 2)))[:, None]  # white and black in turn
        reach = (HALF_HEIGHT / rise.abs()).clamp(max=4 * HALF_WIDTH)  # to the ceiling or floor
        fixed = fixed + pixels(~on_wall * torch.where(up > 0, CEILING, FLOOR))[:, None]
        for place, hue in ((x + reach * dx, HUE_BY_X), (y + reach * dy, HUE_BY_Y)):
            rgb = torch.tensor(hue, device=device)[:, None, None]
            fixed = fixed + pixels(~on_wall * place)[:, None] * rgb
        walls = [on_wall & (wall == index) for index in range(WALLS)]
        return cls(
            fixed,
            torch.stack([pixels(each & ~marked) for each in walls], 1),
            torch.stack([each.float().mean((1, 2)) for each in walls], 1),
        )

    def draw(self, poses: Tensor, colours: Tensor) -> Tensor:
        """Poses [B, F] and wall colours [B, WALLS, 3] -> [B, F, 3, H, W] in [-1, 1]"""
        return self.fixed[poses] + torch.einsum("bfwyx,bwc->bfcyx", self.paint[poses], colours)


def simulate(n: int, frames: int, device: str = "cpu") -> tuple[Tensor, Tensor]:
    """Poses and actions [n, frames] of a player who looks about, walks, and at times waits long."""
    # Each row: an action, how often it is chosen, and the fewest and most frames that it lasts.
    habits = [(LEFT, 20, 1, 2), (RIGHT, 20, 1, 2), (LEFT, 8, 3, 8), (RIGHT, 8, 3, 8)]
    habits += [(FORWARD, 14, 1, 3), (BACK, 14, 1, 3), (STAY, 13, 1, 6), (STAY, 3, 8, 45)]
    action_of, weights, fewest, most = torch.tensor(habits, device=device).unbind(1)
    leads_to, bounds = moves().to(device), (weights.cumsum(0) / weights.sum())[:-1]
    pose = torch.full((n,), START, device=device)
    action, remaining = torch.zeros_like(pose), torch.zeros_like(pose)
    poses, actions = [], []
    for _ in range(frames):
        habit = torch.bucketize(torch.rand(n, device=device), bounds)
        extra = (torch.rand(n, device=device) * (most - fewest + 1)[habit]).long()
        action = torch.where(remaining == 0, action_of[habit], action)
        remaining = torch.where(remaining == 0, fewest[habit] + extra, remaining) - 1
        pose = leads_to[pose, action]
        poses.append(pose)
        actions.append(action)
    return torch.stack(poses, 1), torch.stack(actions, 1)


def returns(in_view: Tensor, absence: int) -> Tensor:
    """[B, F, WALLS] -> where a wall seen before comes back after `absence` frames or more."""
    frame = torch.arange(in_view.shape[1], device=in_view.device)[:, None]
    last = torch.where(in_view, frame, -1).cummax(1).values
    before = nn.pad(last[:, :-1], (0, 0, 1, 0), value=-1)
    return in_view & (before >= 0) & (frame - before > absence)
