"""How attention knows where a token is: rotations and ALiBi."""

import math

import torch
from torch import Tensor
from torch.nn import functional as nn

from worldgen_train.spec import Spec

HIDDEN = -3e4  # finite, so that a fused kernel meets no NaN in a tile that is wholly masked


def computed_tables(spec: Spec, rows: int, device: torch.device) -> tuple[Tensor, Tensor]:
    """(sin, cos) of exact sinusoids, each [rows, 1, d_head]. Features past rope_dim do not turn."""
    width = 0 if spec.rope_type == "alibi" else spec.rope_dim or spec.d_head
    exponents = torch.arange(width // 2, device=device, dtype=torch.float64) * 2 / max(width, 1)
    angles = torch.arange(rows, device=device)[:, None] * torch.exp(-math.log(spec.C) * exponents)
    if spec.rope_type == "neox":
        angles = torch.cat((angles, angles), -1)
    else:
        angles = torch.stack((angles, angles), -1).flatten(-2)
    angles = nn.pad(angles, (0, spec.d_head - width))[:, None]
    return angles.sin().float(), angles.cos().float()


def rotary_tables(w: dict[str, Tensor], spec: Spec) -> tuple[Tensor, Tensor]:
    """(sin, cos), each [window tokens, 1, d_head], for any rope_type."""
    if not spec.stores_rotation:
        return computed_tables(spec, spec.n_window * spec.tokens, w["registers"].device)
    if spec.rope_type != "vid":
        return w["rope_seq.sins"][0], w["rope_seq.coss"][0]
    sin, cos = (
        torch.cat([w[f"rope_seq.{kind}_{a}"][0][w[f"rope_seq.pos_{a}"]] for a in "xyt"], -1)
        for kind in ("sins", "coss")
    )
    rest = (0, spec.d_head - sin.shape[-1])
    return nn.pad(sin, rest, value=0.0), nn.pad(cos, rest, value=1.0)


def rotate(spec: Spec, x: Tensor, sin: Tensor, cos: Tensor) -> Tensor:
    if spec.rope_type == "neox":
        half = (spec.rope_dim or spec.d_head) // 2
        partner = torch.cat((-x[..., half : 2 * half], x[..., :half], x[..., 2 * half :]), -1)
    else:
        even, odd = torch.unflatten(x, -1, (-1, 2)).unbind(-1)
        partner = torch.stack((-odd, even), -1).flatten(-2)
    return x * cos.to(x.dtype) + partner * sin.to(x.dtype)


def alibi_slopes(heads: int, device: torch.device | None = None) -> Tensor:
    """A geometric series for the largest power of two; other heads take the steps between."""
    whole = 1 << (heads.bit_length() - 1)
    index = torch.arange(heads, device=device)
    steps = torch.where(index < whole, index + 1.0, index - whole + 0.5)
    return torch.exp2(-8 * steps / whole)


def frame_bias(spec: Spec, distance: Tensor, visible: Tensor, dtype: torch.dtype) -> Tensor:
    """[N, query frames, key frames] -> [heads, N, query tokens, key tokens], to add to logits."""
    slopes = alibi_slopes(spec.n_heads, distance.device) * (spec.rope_type == "alibi")
    bias = (-slopes[:, None, None, None] * distance.abs()).masked_fill(~visible, HIDDEN)
    heads, count, queries, keys = bias.shape
    spread = bias.to(dtype)[:, :, :, None, :, None].expand(-1, -1, -1, spec.tokens, -1, spec.tokens)
    return spread.reshape(heads, count, queries * spec.tokens, keys * spec.tokens).contiguous()
