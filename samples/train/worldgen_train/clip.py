"""One pass over whole clips, for training. Each frame sees what it would see in a rollout.

Nothing here reads a tensor's value on the host, so a CUDA graph can capture it.
"""

from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor
from torch.nn import functional as nn

from worldgen_train import dit
from worldgen_train.dit import Weights
from worldgen_train.positions import computed_tables, frame_bias, rotary_tables
from worldgen_train.spec import Spec

# A block's weights, then as dit.Attend.
ClipAttend = Callable[[Weights, Tensor, Tensor, Tensor], Tensor]


def attend_runs(spec: Spec, q: Tensor, k: Tensor, v: Tensor, bias: Tensor) -> Tensor:
    """Separate runs [B, runs, tokens, heads, d_head] -> [B, runs * tokens, heads, d_head]"""
    # With the runs among the heads, all clips share one bias.
    q, k, v = (a.permute(0, 3, 1, 2, 4).flatten(1, 2).contiguous() for a in (q, k, v))
    mixed = nn.scaled_dot_product_attention(
        q, k, v, bias.flatten(0, 1)[None], scale=spec.logit_scale
    )
    return mixed.reshape(len(q), spec.n_heads, -1, spec.d_head).transpose(1, 2)


def banded(w: Weights, spec: Spec, frames: int, prefix: Tensor, dtype: torch.dtype) -> ClipAttend:
    """Rotates keys once. Each run of a window's frames reads itself and the run before."""
    run = min(spec.n_window, frames)
    runs = -(-frames // run)
    tokens = frames * spec.tokens
    tables = rotary_tables(w, spec) if runs == 1 else computed_tables(spec, tokens, prefix.device)
    sin, cos = (table[:tokens].to(dtype) for table in tables)
    own = torch.arange(runs * run, device=prefix.device).reshape(runs, run)
    query, key = own[:, :, None], (own if runs == 1 else torch.cat((own - run, own), 1))[:, None]
    visible = (key >= 0) & (query - key < spec.n_window) & ((key <= query) | (key < prefix))
    bias = frame_bias(spec, query - key, visible, dtype)

    def in_runs(x: Tensor) -> Tensor:
        if frames % run != 0:
            x = nn.pad(x, (0, 0, 0, 0, 0, runs * run * spec.tokens - tokens))
        return torch.unflatten(x, 1, (runs, -1))

    def with_previous(x: Tensor) -> Tensor:
        return x if runs == 1 else torch.cat((x.roll(1, 1), x), 2)  # the first run's is masked

    def attend(b: Weights, q: Tensor, k: Tensor, v: Tensor) -> Tensor:
        q, k = (in_runs(dit.position(b, spec, x, i, sin, cos)) for i, x in enumerate((q, k)))
        mixed = attend_runs(spec, q, with_previous(k), with_previous(in_runs(v.to(q.dtype))), bias)
        return mixed[:, :tokens]

    return attend


def gathered(w: Weights, spec: Spec, frames: int, prefix: Tensor, dtype: torch.dtype) -> ClipAttend:
    """Gives each frame its own copy of the cache, positioned by place. Exact for every model."""
    sin, cos = rotary_tables(w, spec)
    frame = torch.arange(frames, device=prefix.device)[:, None]
    place = torch.arange(spec.n_window, device=prefix.device)
    own_place = frame.clamp(max=spec.n_window - 1)
    held = torch.where(place < spec.sink_frames, place, place + frame - own_place)
    visible = (place <= own_place) | ((place < prefix) & (frame < prefix))
    bias = frame_bias(spec, (own_place - place)[:, None], visible[:, None], dtype)
    rows = (own_place * spec.tokens + torch.arange(spec.tokens, device=prefix.device)).flatten()

    def caches(x: Tensor) -> Tensor:
        chosen = torch.unflatten(x, 1, (frames, -1)).index_select(1, held.flatten())
        return chosen.reshape(len(x), frames, -1, *x.shape[2:])

    def attend(b: Weights, q: Tensor, k: Tensor, v: Tensor) -> Tensor:
        q = dit.position(b, spec, q, 0, sin.index_select(0, rows), cos.index_select(0, rows))
        k = dit.position(b, spec, caches(k), 1, sin, cos)
        return attend_runs(spec, torch.unflatten(q, 1, (frames, -1)), k, caches(v), bias)

    return attend


def only_distance_matters(spec: Spec) -> bool:
    sinusoids = spec.rope_type in ("rope", "neox") and spec.norms_first
    return spec.sink_frames == 0 and (sinusoids or spec.rope_type == "alibi")


def predict_clips(
    w: Weights, spec: Spec, frames: Tensor, actions: Tensor, t: Tensor, prefix: Tensor
) -> tuple[Tensor, Tensor]:
    """Frames [B, F, C, H, W] with actions and noise levels [B, F] -> the model's outputs.

    The first `prefix` frames, a scalar, see one another. The second result is the tokens
    [B, F, tokens, d_model] that enter the last block.
    """
    x, c, entering = run_blocks(w, spec, frames, actions, t, prefix)
    return dit.unembed(w, spec, x, c), entering


def run_blocks(
    w: Weights, spec: Spec, frames: Tensor, actions: Tensor, t: Tensor, prefix: Tensor
) -> tuple[Tensor, Tensor, Tensor]:
    """The tokens that leave the last block, their conditioning, and the tokens that enter it."""
    count = frames.shape[1]
    c = dit.condition(w, spec, actions, t)
    x = dit.with_actions(w, spec, dit.embed(w, spec, frames), actions)
    kind = frames.device.type
    dtype = torch.get_autocast_dtype(kind) if torch.is_autocast_enabled(kind) else x.dtype
    plan = banded if count <= spec.n_window or only_distance_matters(spec) else gathered
    attend = plan(w, spec, count, prefix, dtype)
    x, c = x.float(), c.to(dtype)
    for layer, b in enumerate(dit.block_weights(w, spec)):
        entering = x
        if layer in spec.retention_layers:
            x = dit.retention_block(b, spec, x, c, None)[0]
        else:
            x = dit.block(b, spec, x, c, partial(attend, b))
    return x, c, entering
