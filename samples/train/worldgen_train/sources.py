"""Where training clips come from: the interface, and the built-in games."""

from dataclasses import dataclass
from typing import Protocol

import torch
from torch import Tensor

from worldgen_train import pong, room
from worldgen_train.pilot import PilotSpec
from worldgen_train.spec import Spec

EPISODES_PER_CLIP = 12_500  # played in advance, for each clip of a batch
PILOT_EPISODES_PER_CLIP = 2_000


@dataclass(frozen=True)
class Clips:
    frames: Tensor  # [B, F, C, H, W] in [-1, 1]
    actions: Tensor  # [B, F] ids, or [B, F, dim] vectors
    # [B, F, H, W] in [0, 1]: pixels that only a memory beyond the window can predict.
    recalled: Tensor | None = None
    # [B, F, facts]: what the model should know at each frame, whether or not the frame shows it.
    facts: Tensor | None = None
    # [B, F]: frames that show something for the first time, which a rollout must invent.
    novel: Tensor | None = None
    # Like `frames`, with the faults that a rollout's own frames tend to have. The model gets these.
    faulty: Tensor | None = None
    used: Tensor | None = None  # [B, F]: false past the end of an episode
    # [B, F, 3]: each frame's reward, whether it is terminal, and 1 if it has these.
    outcomes: Tensor | None = None


class Source(Protocol):
    action_count: int
    fact_count: int

    def sample(self) -> Clips:
        """A batch on the training device, drawn with PyTorch's random numbers."""
        ...


class PongGame:
    """For a pilot, a clip ends with a horizon of the ball-tracking rule's actions."""

    action_count, fact_count = 4, 0
    played = (1, 2, 3)

    def __init__(self, spec: Spec, batch: int, frames: int, device: str, episodes: int = 0) -> None:
        if spec.frame_shape != (3, pong.SIZE, pong.SIZE):
            raise ValueError(f"Pong needs width and height {pong.SIZE}, and in_channels 3")
        self.batch = batch
        tracked = spec.horizon if isinstance(spec, PilotSpec) else 0
        episodes = episodes or (PILOT_EPISODES_PER_CLIP if tracked else EPISODES_PER_CLIP) * batch
        self.states, self.actions = pong.simulate(episodes, frames, device, tracked=tracked)
        self.drawn = frames - tracked

    def sample(self) -> Clips:
        rows = torch.randint(len(self.states), (self.batch,), device=self.states.device)
        return Clips(pong.draw(self.states[rows, : self.drawn]), self.actions[rows])


class RoomGame:
    action_count = len(room.ACTIONS)
    fact_count = 3 * room.WALLS + 4  # each wall's colour once it has been seen, and the pose
    LEAST_SHARE = 0.03  # of the picture; a thinner sliver of a wall does not count as seen

    def __init__(self, spec: Spec, batch: int, frames: int, device: str, episodes: int = 0) -> None:
        if spec.in_channels != 3:
            raise ValueError("the room needs in_channels 3")
        self.batch, self.window = batch, spec.n_window
        self.views = room.Views.trace(spec.height, spec.width, device)
        self.palette = room.PALETTE.to(device)
        x, y, heading = room.all_poses()
        angle = heading * (2 * torch.pi / room.HEADINGS)
        self.pose_facts = torch.stack((x, y, angle.sin(), angle.cos()), 1).to(device)
        self.poses, self.actions = room.simulate(
            episodes or EPISODES_PER_CLIP * batch, frames, device
        )

    def sample(self) -> Clips:
        device = self.poses.device
        rows = torch.randint(len(self.poses), (self.batch,), device=device)
        colours = torch.randint(len(self.palette), (self.batch, room.WALLS), device=device)
        poses, paints = self.poses[rows], self.palette[colours]
        in_view = self.views.shares[poses] >= self.LEAST_SHARE
        back = room.returns(in_view, self.window - 1)
        recalled = (self.views.paint[poses] * back[..., None, None]).sum(2)
        seen_before = in_view.cumsum(1) > in_view.long()
        known = (seen_before[..., None] * paints[:, None].sign()).flatten(2)
        facts = torch.cat((known, self.pose_facts[poses]), -1)
        novel = (in_view & ~seen_before).any(-1)
        frames, faulty = self.views.draw(poses, paints), self._undecided(poses, paints)
        return Clips(frames, self.actions[rows], recalled, facts, novel, faulty)

    def _undecided(self, poses: Tensor, paints: Tensor) -> Tensor:
        """An invented wall may start between two colours, and should then move to the nearer."""
        doubt = torch.rand_like(paints)[:, None] ** 4
        doubt = doubt * (1 - 0.5 * torch.rand(*poses.shape, 1, 1, device=poses.device) ** 2)
        colours = paints[:, None] * (1 - 0.95 * doubt)
        painted = torch.einsum("bfwyx,bfwc->bfcyx", self.views.paint[poses], colours)
        return self.views.fixed[poses] + painted
