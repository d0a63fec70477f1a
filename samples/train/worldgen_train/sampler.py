"""Generates a frame at a time from a cache, as worldgen does."""

from dataclasses import dataclass, field
from functools import partial

import torch
from torch import Tensor
from torch.nn import functional as nn

from worldgen_train import dit
from worldgen_train.dit import Weights
from worldgen_train.positions import frame_bias, rotary_tables
from worldgen_train.spec import Spec

# One frame's keys and values for each attention block, before norm and rotation.
CachedFrame = dict[int, tuple[Tensor, Tensor]]


@dataclass
class History:
    frames: list[CachedFrame] = field(default_factory=list)  # oldest first
    states: dict[int, Tensor] = field(default_factory=dict)  # of the retention blocks
    outcomes: Tensor | None = None  # [B, F, 2] of the newest frames; see dit.outcomes


def predict(
    w: Weights, spec: Spec, frames: Tensor, actions: Tensor, t: Tensor, past: History
) -> tuple[Tensor, History]:
    """One pass over frames [B, F, C, H, W] that see `past` and one another; and what they add."""
    sin, cos = rotary_tables(w, spec)
    held, count = len(past.frames), frames.shape[1]
    start, end = held * spec.tokens, (held + count) * spec.tokens
    fresh = History([{} for _ in range(count)])
    bias = None
    if spec.rope_type == "alibi":
        places = torch.arange(held + count, device=frames.device)
        distance = (places[held:, None] - places)[None]
        visible = torch.ones_like(distance, dtype=torch.bool)
        bias = frame_bias(spec, distance, visible, frames.dtype)[:, 0]

    def attend(layer: int, b: Weights, q: Tensor, k: Tensor, v: Tensor) -> Tensor:
        for frame, keys, values in zip(
            fresh.frames, k.chunk(count, 1), v.chunk(count, 1), strict=True
        ):
            frame[layer] = keys, values
        k, v = (torch.cat([f[layer][i] for f in past.frames + fresh.frames], 1) for i in range(2))
        q = dit.position(b, spec, q, 0, sin[start:end], cos[start:end])
        k = dit.position(b, spec, k, 1, sin[:end], cos[:end])
        q, k, v = (a.transpose(1, 2) for a in (q, k, v))
        mixed = nn.scaled_dot_product_attention(q, k, v, bias, scale=spec.logit_scale)
        return mixed.transpose(1, 2)

    c = dit.condition(w, spec, actions, t.expand(actions.shape[:2]))
    x = dit.with_actions(w, spec, dit.embed(w, spec, frames), actions)
    for layer, b in enumerate(dit.block_weights(w, spec)):
        if layer in spec.retention_layers:
            x, fresh.states[layer] = dit.retention_block(b, spec, x, c, past.states.get(layer))
        else:
            x = dit.block(b, spec, x, c, partial(attend, layer, b))
    fresh.outcomes = dit.outcomes(w, x, c) if spec.reward_head else None
    return dit.unembed(w, spec, x, c), fresh


def schedule(steps: int) -> Tensor:
    """The steps + 1 noise levels, from 1 down to 0."""
    u = 1 - torch.linspace(0, 1, steps + 1)
    levels: Tensor = 3 * u / (2 * u + 1)
    return levels


class Sampler:
    """A batch of worlds, stepped a frame at a time."""

    def __init__(
        self, w: Weights, spec: Spec, steps: int, cfg: float = 1.0, commit: str = "last-step"
    ) -> None:
        self.w, self.spec, self.cfg, self.commit = w, spec, cfg, commit
        self.levels = schedule(steps).to(w["registers"].device)
        self.past = History()
        self.outcomes: list[Tensor] = []  # [B, 2] for each generated frame: reward and P(end)

    @torch.no_grad()
    def generate(self, z: Tensor, action: Tensor) -> Tensor:
        """Noise [B, C, H, W] and actions [B] -> the next frames, unclamped."""
        for t, t_next in zip(self.levels[:-1], self.levels[1:], strict=True):
            output, fresh = self._predict(z[:, None], action[:, None], t)
            v = output[:, 0] if self.spec.prediction == "velocity" else (output[:, 0] - z) / t
            z = z + (t - t_next) * v
        if fresh.outcomes is not None:
            reward, logit = fresh.outcomes[: len(z), 0].unbind(-1)
            mean, deviation = self.w["reward_head.moments"]
            self.outcomes.append(torch.stack((mean + deviation * reward, logit.sigmoid()), -1))
        if self.commit == "clean":
            self.prompt(z, action)
        else:
            self._keep(fresh)
        return z

    def prompt(self, frame: Tensor, action: Tensor) -> None:
        """Caches one given frame of each world, at noise level 0."""
        self.prefix(frame[:, None], action[:, None])

    @torch.no_grad()
    def prefix(self, frames: Tensor, actions: Tensor) -> None:
        """Likewise for frames [B, F, C, H, W] that see one another."""
        self._keep(self._predict(frames.clamp(-1, 1), actions, self.levels[-1])[1])

    def _predict(self, z: Tensor, actions: Tensor, t: Tensor) -> tuple[Tensor, History]:
        if self.cfg == 1.0:
            return predict(self.w, self.spec, z, actions, t, self.past)
        actions = torch.cat((actions, torch.zeros_like(actions)))
        both, fresh = predict(self.w, self.spec, torch.cat((z, z)), actions, t, self.past)
        guided, null = both.chunk(2)
        return null + self.cfg * (guided - null), fresh

    def _keep(self, fresh: History) -> None:
        self.past = History(self.past.frames + fresh.frames, fresh.states)
        if len(self.past.frames) == self.spec.n_window:
            del self.past.frames[self.spec.sink_frames]


def rollout(sampler: Sampler, inputs: Tensor, actions: Tensor, prompt: int = 0) -> Tensor:
    """Inputs [B, F, C, H, W] and actions [B, F] -> frames, unclamped, for a new sampler.

    The first `prompt` inputs are given frames, which are returned as they are; the rest are noise.
    """
    frames = list(inputs.unbind(1))
    together = min(prompt, sampler.spec.prefix_frames)
    if together > 0:
        sampler.prefix(inputs[:, :together], actions[:, :together])
    for index in range(together, len(frames)):
        if index < prompt:
            sampler.prompt(frames[index], actions[:, index])
        else:
            frames[index] = sampler.generate(frames[index], actions[:, index])
    return torch.stack(frames, 1)
