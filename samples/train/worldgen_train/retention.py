"""Gated retention: for each head and token, S <- exp(g) S + k'v / sqrt(d), and the output is q S.

q and k are [..., tokens, dk], v is [..., tokens, dv], the log gates g are [..., tokens], and a
state is [..., dk, dv]. Under the open mask a token reads the state at the end of its chunk.
"""

import math

import torch
from torch import Tensor
from torch.nn import functional as nn

GROUP = 128  # the most chunks that one decay matrix spans


def decay_matrix(totals: Tensor) -> Tensor:
    """Running sums of log gates [..., N] -> [..., N, N]: what is left at step i of step j."""
    step = torch.arange(totals.shape[-1], device=totals.device)
    gaps = totals[..., :, None] - totals[..., None, :]
    return gaps.masked_fill(step[:, None] < step, -math.inf).exp()


def carry(updates: Tensor, gates: Tensor, state: Tensor, group: int) -> Tensor:
    """The state after each chunk: updates [..., N, size], gates [..., N] and state [..., size].

    A long run is cut into groups, which are themselves chunks of the next level.
    """
    count = gates.shape[-1]
    if count <= group:
        totals = gates.cumsum(-1)
        return decay_matrix(totals) @ updates + totals.exp()[..., None] * state[..., None, :]
    padding = -count % group
    totals = torch.unflatten(nn.pad(gates, (0, padding)), -1, (-1, group)).cumsum(-1)
    updates = torch.unflatten(nn.pad(updates, (0, 0, 0, padding)), -2, (-1, group))
    within = decay_matrix(totals) @ updates
    ends = carry(within[..., -1, :], totals[..., -1], state, group)
    starts = torch.cat((state[..., None, :], ends[..., :-1, :]), -2)
    return (within + totals.exp()[..., None] * starts[..., None, :]).flatten(-3, -2)[..., :count, :]


def retain(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    g: Tensor,
    chunk: int,
    mask: str = "causal",
    state: Tensor | None = None,
    group: int = GROUP,
) -> tuple[Tensor, Tensor]:
    """The outputs and the final state, in fp32. `chunk` divides the number of tokens."""
    with torch.autocast(q.device.type, enabled=False):
        q, k, v = (torch.unflatten(x.float(), -2, (-1, chunk)) for x in (q, k, v))
        scale, shape = q.shape[-1] ** -0.5, (q.shape[-1], v.shape[-1])
        totals = torch.unflatten(g.float(), -1, (-1, chunk)).cumsum(-1)
        updates = (k * (scale * (totals[..., -1:] - totals).exp())[..., None]).mT @ v
        if state is None:
            state = updates.new_zeros(*updates.shape[:-3], *shape)
        after = carry(updates.flatten(-2), totals[..., -1], state.flatten(-2), group)
        after = torch.unflatten(after, -1, shape)
        if mask == "open":
            out = q @ after
        else:
            before = torch.cat((state[..., None, :, :], after[..., :-1, :, :]), -3)
            out = totals.exp()[..., None] * (q @ before)
            out = out + (scale * (q @ k.mT) * decay_matrix(totals)) @ v
        return out.flatten(-3, -2), after[..., -1, :, :]
