"""The toy-wm model and its sampler, as plain functions over a state dict.

Shapes use B for the batch, F for frames, and C, H, W for a frame's channels, height and width.
"""

from collections.abc import Callable, Sequence
from functools import partial

import torch
from torch import Tensor
from torch.nn import functional as nn

from worldgen_train.spec import Spec

Weights = dict[str, Tensor]
# Mixes tokens: q, k, v before norm and rotation to the result, each [B, tokens, heads, d_head].
Attend = Callable[[Tensor, Tensor, Tensor], Tensor]
# One frame's keys and values for each layer, before norm and rotation.
CachedFrame = list[tuple[Tensor, Tensor]]

STEM = "patch.init_conv_seq."
STEM_GROUPS = 32


def linear(w: Weights, name: str, x: Tensor) -> Tensor:
    return nn.linear(x, w[name + ".weight"], w[name + ".bias"])


def norm(w: Weights, name: str, x: Tensor) -> Tensor:
    """RMSNorm where the checkpoint has `name.w`, LayerNorm where it has a weight and a bias."""
    if name + ".w" in w:
        factor = torch.rsqrt(x.float().square().mean(-1, keepdim=True) + 1e-6)
        return x * factor.to(x.dtype) * w[name + ".w"]
    return nn.layer_norm(x, x.shape[-1:], w[name + ".weight"], w[name + ".bias"], 1e-5)


def rotate(x: Tensor, sin: Tensor, cos: Tensor) -> Tensor:
    partner = torch.stack((-x[..., 1::2], x[..., 0::2]), -1).flatten(-2)
    return x * cos + partner * sin


def rotary_tables(w: Weights, spec: Spec) -> tuple[Tensor, Tensor]:
    """(sin, cos), each [window tokens, 1, d_head], for any rope_type."""
    if spec.rope_type != "vid":
        return w["rope_seq.sins"][0], w["rope_seq.coss"][0]
    sin, cos = (
        torch.cat([w[f"rope_seq.{kind}_{a}"][0][w[f"rope_seq.pos_{a}"]] for a in "xyt"], -1)
        for kind in ("sins", "coss")
    )
    rest = (0, spec.d_head - sin.shape[-1])
    return nn.pad(sin, rest, value=0.0), nn.pad(cos, rest, value=1.0)


def embed(w: Weights, spec: Spec, frames: Tensor) -> Tensor:
    """[B, F, C, H, W] -> [B, F, tokens, d_model]"""
    x = frames.flatten(0, 1)
    grouped = STEM + "5.weight" in w
    for conv in (0, 3) if grouped else (0, 2):
        x = nn.silu(nn.conv2d(x, w[f"{STEM}{conv}.weight"], w[f"{STEM}{conv}.bias"], padding=2))
        if grouped:
            name = f"{STEM}{conv + 2}"
            x = nn.group_norm(x, STEM_GROUPS, w[name + ".weight"], w[name + ".bias"], 1e-5)
    (rows, cols), p = spec.grid, spec.patch_size
    x = x.reshape(len(x), -1, rows, p, cols, p).permute(0, 2, 4, 1, 3, 5)
    x = linear(w, "patch.x_embedder", x.reshape(len(x), rows * cols, -1))
    x = torch.cat((x, w["registers"].to(x.dtype).expand(len(x), -1, -1)), 1)
    return torch.unflatten(x, 0, frames.shape[:2])


def time_index(spec: Spec, t: Tensor) -> Tensor:
    if spec.model_id == "dit":
        return (t.float() * (spec.T - 1)).long()
    return (t.float() * spec.T).clamp(0, spec.T - 1).long()


def condition(w: Weights, spec: Spec, actions: Tensor, t: Tensor) -> Tensor:
    """[B, F] actions and noise levels -> [B, F, 1, d_model], SiLU applied."""
    time = linear(w, "time_emb_mixer", w["time_emb.pe"][time_index(spec, t)])
    return nn.silu(time + w["action_emb.weight"][actions])[:, :, None]


def project(b: Weights, spec: Spec, x: Tensor) -> Sequence[Tensor]:
    """q, k, v as [B, tokens, heads, d_head], before norm and rotation."""
    if spec.model_id == "dit":
        qkv = linear(b, "selfattn.QKV", x)
        return torch.unflatten(qkv, -1, (3, spec.n_heads, spec.d_head)).unbind(-3)
    return [
        torch.einsum("bsd,ndh->bsnh", x, b["selfattn.W_" + part]) + b["selfattn.b_" + part]
        for part in "QKV"
    ]


def head_norm_names(spec: Spec) -> tuple[str, str]:
    """Of the queries and of the keys."""
    if spec.model_id == "dit":
        return "selfattn.lnq", "selfattn.lnk"
    return "selfattn.ln1", "selfattn.ln2"


def position(b: Weights, spec: Spec, x: Tensor, which: int, sin: Tensor, cos: Tensor) -> Tensor:
    """Norm and rotation of queries (which=0) or keys (which=1), in the checkpoint's order."""
    name = head_norm_names(spec)[which]
    if spec.model_id == "dit" or spec.ln_first:
        return rotate(norm(b, name, x), sin, cos)
    return norm(b, name, rotate(x, sin, cos))


def block(b: Weights, spec: Spec, x: Tensor, c: Tensor, attend: Attend) -> Tensor:
    shift1, scale1, gate1, shift2, scale2, gate2 = linear(b, "modulation.1", c).chunk(6, -1)
    h = norm(b, "norm1", x) * (1 + scale1) + shift1
    z = attend(*project(b, spec, h.flatten(1, 2)))
    if spec.model_id == "dit":
        z = linear(b, "selfattn.O", z.flatten(-2))
    else:
        z = torch.einsum("bsnh,nhd->bsd", z, b["selfattn.W_O"]) + b["selfattn.b_O"]
    x = x + gate1 * z.reshape(x.shape)
    h = norm(b, "norm2", x) * (1 + scale2) + shift2
    h = linear(b, "geglu.up_proj", h) * nn.silu(linear(b, "geglu.up_gate", h))
    return x + gate2 * linear(b, "geglu.down", h)


def unembed(w: Weights, spec: Spec, x: Tensor, c: Tensor) -> Tensor:
    """[B, F, tokens, d_model] -> velocity [B, F, C, H, W]"""
    shift, scale = linear(w, "modulation.1", c).chunk(2, -1)
    x = linear(w, "unpatch.unpatch", (norm(w, "norm", x) * (1 + scale) + shift)[:, :, :-1])
    (rows, cols), p = spec.grid, spec.patch_size
    x = x.reshape(*x.shape[:2], rows, cols, p, p, spec.in_channels).permute(0, 1, 6, 2, 4, 3, 5)
    return x.reshape(*x.shape[:3], spec.height, spec.width)


def block_weights(w: Weights, spec: Spec) -> list[Weights]:
    prefixes = [f"blocks.{i}." for i in range(spec.n_blocks)]
    return [{k.removeprefix(p): v for k, v in w.items() if k.startswith(p)} for p in prefixes]


def velocity(
    w: Weights, spec: Spec, frame: Tensor, action: Tensor, t: Tensor, past: list[CachedFrame]
) -> tuple[Tensor, CachedFrame]:
    """One frame [B, C, H, W] against `past`, which is oldest first."""
    sin, cos = rotary_tables(w, spec)
    start = len(past) * spec.tokens
    end = start + spec.tokens
    fresh: CachedFrame = []

    def attend(layer: int, b: Weights, q: Tensor, k: Tensor, v: Tensor) -> Tensor:
        fresh.append((k, v))
        k, v = (torch.cat([f[layer][i] for f in [*past, fresh]], 1) for i in range(2))
        q = position(b, spec, q, 0, sin[start:end], cos[start:end])
        k = position(b, spec, k, 1, sin[:end], cos[:end])
        q, k, v = (a.transpose(1, 2) for a in (q, k, v))
        return nn.scaled_dot_product_attention(q, k, v, scale=1.0).transpose(1, 2)

    c = condition(w, spec, action[:, None], t.expand(len(frame), 1))
    x = embed(w, spec, frame[:, None])
    for layer, b in enumerate(block_weights(w, spec)):
        x = block(b, spec, x, c, partial(attend, layer, b))
    return unembed(w, spec, x, c)[:, 0], fresh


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
        self.past: list[CachedFrame] = []

    @torch.no_grad()
    def generate(self, z: Tensor, action: Tensor) -> Tensor:
        """Noise [B, C, H, W] and actions [B] -> the next frames, unclamped."""
        for t, t_next in zip(self.levels[:-1], self.levels[1:], strict=True):
            v, fresh = self._velocity(z, action, t)
            z = z + (t - t_next) * v
        if self.commit == "clean":
            self.prompt(z, action)
        else:
            self._keep(fresh)
        return z

    @torch.no_grad()
    def prompt(self, frame: Tensor, action: Tensor) -> None:
        """Caches given frames, at noise level 0."""
        self._keep(self._velocity(frame.clamp(-1, 1), action, self.levels[-1])[1])

    def _velocity(self, z: Tensor, action: Tensor, t: Tensor) -> tuple[Tensor, CachedFrame]:
        if self.cfg == 1.0:
            return velocity(self.w, self.spec, z, action, t, self.past)
        actions = torch.cat((action, torch.zeros_like(action)))
        both, fresh = velocity(self.w, self.spec, torch.cat((z, z)), actions, t, self.past)
        v, v_null = both.chunk(2)
        return v_null + self.cfg * (v - v_null), fresh

    def _keep(self, fresh: CachedFrame) -> None:
        self.past.append(fresh)
        if len(self.past) == self.spec.n_window:
            del self.past[0]


def rollout(sampler: Sampler, inputs: Tensor, actions: Tensor, prompt: int = 0) -> Tensor:
    """Inputs [B, F, C, H, W] and actions [B, F] -> frames, unclamped.

    The first `prompt` inputs are given frames, which are returned as they are; the rest are noise.
    """
    frames = list(inputs.unbind(1))
    for index, action in enumerate(actions.unbind(1)):
        if index < prompt:
            sampler.prompt(frames[index], action)
        else:
            frames[index] = sampler.generate(frames[index], action)
    return torch.stack(frames, 1)
