"""The toy-wm model, as plain functions over a state dict.

Shapes use B for the batch, F for frames, and C, H, W for a frame's channels, height and width.
"""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor
from torch.nn import functional as nn

from worldgen_train.positions import rotate
from worldgen_train.retention import retain
from worldgen_train.spec import Spec

Weights = dict[str, Tensor]
# Mixes tokens: q, k, v before norm and rotation to the result, each [B, tokens, heads, d_head].
Attend = Callable[[Tensor, Tensor, Tensor], Tensor]

STEM = "patch.init_conv_seq."
STEM_GROUPS = 32
DECAY_DIVISOR = 16
RMS_EPSILON = 1e-6


def linear(w: Weights, name: str, x: Tensor) -> Tensor:
    return nn.linear(x, w[name + ".weight"], w[name + ".bias"])


def norm(w: Weights, name: str, x: Tensor) -> Tensor:
    """RMSNorm where the checkpoint has `name.w`, LayerNorm where it has a weight and a bias."""
    if name + ".w" in w:
        return nn.rms_norm(x, x.shape[-1:], w[name + ".w"].to(x.dtype), RMS_EPSILON)
    return nn.layer_norm(x, x.shape[-1:], w[name + ".weight"], w[name + ".bias"], 1e-5)


def embed(w: Weights, spec: Spec, frames: Tensor) -> Tensor:
    """[B, F, C, H, W] -> [B, F, tokens, d_model]"""
    x = frames.flatten(0, 1)
    grouped = STEM + "5.weight" in w
    for conv in () if spec.stem == "linear" else (0, 3) if grouped else (0, 2):
        x = nn.silu(nn.conv2d(x, w[f"{STEM}{conv}.weight"], w[f"{STEM}{conv}.bias"], padding=2))
        if grouped:
            name = f"{STEM}{conv + 2}"
            x = nn.group_norm(x, STEM_GROUPS, w[name + ".weight"], w[name + ".bias"], 1e-5)
    (rows, cols), p = spec.grid, spec.patch_size
    x = x.reshape(len(x), -1, rows, p, cols, p).permute(0, 2, 4, 1, 3, 5)
    x = linear(w, "patch.x_embedder", x.reshape(len(x), rows * cols, -1))
    if spec.has_position_table:
        x = x + w["patch.positions"]
    x = torch.cat((x, w["registers"].to(x.dtype).expand(len(x), -1, -1)), 1)
    return torch.unflatten(x, 0, frames.shape[:2])


def with_actions(w: Weights, spec: Spec, x: Tensor, actions: Tensor) -> Tensor:
    """Vectors [B, F, dim] join the tokens [B, F, tokens, d_model]. Ids act through adaLN."""
    if not spec.action_dim:
        return x
    low, high = w["action_vector.low"], w["action_vector.high"]
    embedded = linear(
        w, "action_vector.embed", (2 * (actions - low) / (high - low) - 1).clamp(-1, 1)
    )
    mixed = linear(w, "action_vector.mix", nn.rms_norm(x, x.shape[-1:], None, RMS_EPSILON))
    return x + linear(w, "action_vector.out", nn.silu(mixed + embedded[:, :, None]))


def time_index(spec: Spec, t: Tensor) -> Tensor:
    if spec.model_id == "dit":
        return (t.float() * (spec.T - 1)).long()
    return (t.float() * spec.T).clamp(0, spec.T - 1).long()


def condition(w: Weights, spec: Spec, actions: Tensor, t: Tensor) -> Tensor:
    """[B, F] actions and noise levels -> [B, F, 1, d_model], SiLU applied."""
    if spec.action_dim:
        actions = torch.zeros(actions.shape[:2], dtype=torch.long, device=actions.device)
    time = linear(w, "time_emb_mixer", w["time_emb.pe"][time_index(spec, t)])
    return nn.silu(time + nn.embedding(actions, w["action_emb.weight"]))[:, :, None]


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
    if spec.norms_first:
        return rotate(spec, norm(b, name, x).to(x.dtype), sin, cos)
    return norm(b, name, rotate(spec, x, sin, cos)).to(x.dtype)


def modulated(w: Weights, name: str, x: Tensor, shift: Tensor, scale: Tensor) -> Tensor:
    """In the type of the modulation, so that under autocast the products share one cast."""
    return norm(w, name, x).to(scale.dtype) * (1 + scale) + shift


def around(b: Weights, spec: Spec, x: Tensor, c: Tensor, mix: Callable[[Tensor], Tensor]) -> Tensor:
    """A block, given the part of it that mixes tokens. x is [B, F, tokens, d_model]."""

    def mlp(h: Tensor) -> Tensor:
        hidden = linear(b, "geglu.up_proj", h) * nn.silu(linear(b, "geglu.up_gate", h))
        return linear(b, "geglu.down", hidden)

    shift, scale, gate, *of_mlp = linear(b, "modulation.1", c).split(spec.d_model, -1)
    h = modulated(b, "norm1", x, shift, scale)
    x = x + gate * mix(h)
    if spec.block == "serial":
        h = modulated(b, "norm2", x, of_mlp[0], of_mlp[1])
    return x + of_mlp[-1] * mlp(h)


def block(b: Weights, spec: Spec, x: Tensor, c: Tensor, attend: Attend) -> Tensor:
    def mix(h: Tensor) -> Tensor:
        z = attend(*project(b, spec, h.flatten(1, 2)))
        if spec.model_id == "dit":
            return linear(b, "selfattn.O", z.flatten(-2)).reshape(x.shape)
        z = torch.einsum("bsnh,nhd->bsd", z, b["selfattn.W_O"]) + b["selfattn.b_O"]
        return z.reshape(x.shape)

    return around(b, spec, x, c, mix)


def retention_block(
    b: Weights, spec: Spec, x: Tensor, c: Tensor, state: Tensor | None
) -> tuple[Tensor, Tensor]:
    """Also gives the state [B, heads, d_head, d_head] after the last frame."""
    states = []

    def mix(h: Tensor) -> Tensor:
        projected = linear(b, "retention.QKVG", h.flatten(1, 2))
        q, k, v, gate = torch.unflatten(projected, -1, (4, spec.n_heads, spec.d_head)).unbind(-3)
        # The register decides a frame's decay, which takes place before the frame's first token.
        g = nn.logsigmoid(linear(b, "retention.decay", h[:, :, -1]).float()) / DECAY_DIVISOR
        g = nn.pad(g.transpose(1, 2)[..., None], (0, spec.tokens - 1)).flatten(-2)
        q, k, v = (a.transpose(1, 2) for a in (q, k, v))
        out, after = retain(q, k, v, g, spec.tokens, spec.retention_mask, state)
        states.append(after)
        out = nn.rms_norm(out, out.shape[-1:], None, RMS_EPSILON).to(gate.dtype).transpose(1, 2)
        return linear(b, "retention.O", (nn.silu(gate) * out).flatten(-2)).reshape(x.shape)

    return around(b, spec, x, c, mix), states[0]


def unembed(w: Weights, spec: Spec, x: Tensor, c: Tensor) -> Tensor:
    """[B, F, tokens, d_model] -> [B, F, C, H, W]: velocities or frames, by spec.prediction."""
    shift, scale = linear(w, "modulation.1", c).chunk(2, -1)
    x = linear(w, "unpatch.unpatch", modulated(w, "norm", x, shift, scale)[:, :, :-1])
    (rows, cols), p = spec.grid, spec.patch_size
    x = x.reshape(*x.shape[:2], rows, cols, p, p, spec.in_channels).permute(0, 1, 6, 2, 4, 3, 5)
    return x.reshape(*x.shape[:3], spec.height, spec.width)


def outcomes(w: Weights, x: Tensor, c: Tensor) -> Tensor:
    """[B, F, tokens, d_model] -> [B, F, 2]: the standardised reward, and the logit of an ending."""
    shift, scale = linear(w, "modulation.1", c).chunk(2, -1)
    return linear(w, "reward_head", modulated(w, "norm", x, shift, scale)).float().mean(2)


def block_weights(w: Weights, spec: Spec) -> list[Weights]:
    prefixes = [f"blocks.{i}." for i in range(spec.n_blocks)]
    return [{k.removeprefix(p): v for k, v in w.items() if k.startswith(p)} for p in prefixes]
