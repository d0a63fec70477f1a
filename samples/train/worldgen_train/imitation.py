"""The loss of a pilot: given a clip's first frames, it is to say the actions that came next."""

import torch
from torch import Tensor
from torch.nn import functional as nn

from worldgen_train.dit import Weights
from worldgen_train.forcing import worn
from worldgen_train.pilot import PilotSpec, pilot_logits
from worldgen_train.sources import Clips

YOUNG_SHARE = 0.03  # of clips that stand for a world's first steps
GRAIN = 0.08  # the deviation of the most noise, at a wear of 1


def as_in_a_world(frames: Tensor, wear: float) -> Tensor:
    """[B, F, C, H, W], as a model might draw them. Frames from before a world began are zeros."""
    count, length, device = len(frames), frames.shape[1], frames.device
    grain = GRAIN * wear * torch.rand(count, 1, 1, 1, 1, device=device)
    frames = worn(frames, wear) + grain * torch.randn_like(frames)
    young = torch.rand(count, 1, device=device) < YOUNG_SHARE
    missing = young * torch.randint(1, length + 1, (count, 1), device=device)
    return frames * (torch.arange(length, device=device) >= missing)[..., None, None, None]


def imitation_loss(w: Weights, spec: PilotSpec, clips: Clips, wear: float) -> Tensor:
    ids = clips.actions[:, spec.frames :]
    # Compared one by one, since a CUDA graph cannot copy a table from the host.
    tokens = torch.stack([ids == action for action in spec.actions], -1).long().argmax(-1)
    seen = as_in_a_world(clips.frames[:, : spec.frames], wear)
    logits = pilot_logits(w, spec, seen, tokens[:, :-1])
    return nn.cross_entropy(logits.flatten(0, 1), tokens.flatten())
