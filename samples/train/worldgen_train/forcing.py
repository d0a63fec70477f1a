"""The loss of diffusion forcing: each frame of a clip has a noise level of its own."""

import torch
from torch import Tensor
from torch.nn import functional as nn

from worldgen_train import dit
from worldgen_train.clip import run_blocks
from worldgen_train.dit import Weights
from worldgen_train.episodes import Episodes
from worldgen_train.footage import Footage
from worldgen_train.positions import computed_tables
from worldgen_train.recipes import Recipe
from worldgen_train.sources import Clips, Source
from worldgen_train.spec import Spec
from worldgen_train.weights import initial_weights

PROBE = "probe"  # [facts, d_model], among the weights while training
LEAST_MOTION = 0.05  # of a pixel's value between frames
RECALL_TOLERANCE = 0.3  # of each channel's mean over the recalled pixels


def favour_recent_frames(weights: Weights, spec: Spec) -> None:
    """Queries and keys that share a bias score by distance alone, in pairs that turn slowly."""
    if spec.model_id != "dit" or spec.rope_type not in ("rope", "neox"):
        return
    sin, cos = (t[1, 0].double() for t in computed_tables(spec, 2, torch.device("cpu")))
    turn = torch.atan2(sin, cos) * spec.tokens  # radians a frame
    bias = ((turn > 0.2) & (turn < 1.0)).float().repeat(2 * spec.n_heads)
    for name, tensor in weights.items():
        if name.endswith("selfattn.QKV.bias"):
            tensor[: len(bias)] = bias


def starting_weights(recipe: Recipe, source: Source) -> Weights:
    weights = initial_weights(recipe.spec, source.action_count)
    favour_recent_frames(weights, recipe.spec)
    if recipe.spec.action_dim and isinstance(source, Footage | Episodes):
        low, high = source.bounds()
        weights["action_vector.low"] = low.clone()
        weights["action_vector.high"] = torch.where(high > low, high, low + low.abs() + 1)
    if recipe.spec.reward_head and isinstance(source, Episodes):
        weights["reward_head.moments"] = source.reward_moments()
    if source.fact_count > 0:
        weights[PROBE] = 0.02 * torch.randn(source.fact_count, recipe.spec.d_model)
    return weights


def noise_levels(recipe: Recipe, clips: Clips, prefix: Tensor) -> Tensor:
    shape, device = clips.actions.shape[:2], clips.actions.device
    t = torch.sigmoid(recipe.noise_centre + 1.2 * torch.randn(shape, device=device))
    pick = torch.rand(shape, device=device)
    least, most = recipe.clean_share
    clean_share = least + (most - least) * torch.rand(shape[0], 1, device=device).square()
    t = t.masked_fill(pick > 1 - recipe.blind_share, 1.0).masked_fill(pick < clean_share, 0.0)
    if recipe.next_frame_share > 0:
        last = shape[1] - 1 if clips.used is None else clips.used.sum(1, keepdim=True) - 1
        is_target = torch.arange(shape[1], device=device) >= last
        is_chosen = torch.rand(shape[0], 1, device=device) < recipe.next_frame_share
        t = torch.where(is_chosen, is_target.float(), t)
    if clips.novel is not None:
        t = torch.where(clips.novel & (pick > 0.3), 1 - 0.6 * torch.rand_like(t) ** 1.5, t)
    if clips.recalled is not None:
        # A large flat area shows through all but the heaviest noise, and then needs no memory.
        heavy = (0.7 + 0.8 * torch.rand(shape, device=device)).clamp(max=1.0)
        t = torch.where((clips.recalled.amax((2, 3)) > 0) & (pick > 0.1), heavy, t)
    return t.masked_fill(torch.arange(shape[1], device=device) < prefix, 0.0)


def worn(frames: Tensor, wear: float) -> Tensor:
    """[B, F, C, H, W], each frame damaged by its own amount, and most of them little."""
    images = frames.flatten(0, 1)
    blur, fade, tint = wear * torch.rand(3, len(images), 1, 1, 1, device=images.device).square()
    images = images.lerp(nn.avg_pool2d(images, 3, 1, 1, count_include_pad=False), blur)
    offsets = torch.randn(*images.shape[:2], 1, 1, device=images.device)
    return (images * (1 - 0.4 * fade) + 0.2 * tint * offsets).reshape(frames.shape)


def with_strays(frames: Tensor, spec: Spec, share: float) -> Tensor:
    """[B, F, C, H, W], where some patches are the next clip's in every frame."""
    chosen = torch.rand(len(frames), 1, 1, *spec.grid, device=frames.device) < share
    chosen = chosen.repeat_interleave(spec.patch_size, -1).repeat_interleave(spec.patch_size, -2)
    return torch.where(chosen, frames.roll(1, 0), frames)


def recall_counts(recalled: Tensor, error: Tensor, t: Tensor) -> Tensor:
    """Of the frames of pure noise that need memory: those with the right colour, and all."""
    area = recalled.sum((2, 3))
    mean_error = (error * recalled[:, :, None]).sum((3, 4)) / area[..., None].clamp(min=1e-6)
    asked = (area > 0) & (t == 1)
    right = asked & (mean_error.abs().amax(-1) < RECALL_TOLERANCE)
    return torch.stack((right.sum(), asked.sum())).float()


def outcome_loss(w: Weights, said: Tensor, outcomes: Tensor) -> Tensor:
    """At every noise level, as a rollout reads the head in whichever pass is its last."""
    (mean, deviation), (rewards, ends, known) = w["reward_head.moments"], outcomes.unbind(-1)
    errors = (said[..., 0] - (rewards - mean) / deviation).square()
    errors = errors + nn.binary_cross_entropy_with_logits(said[..., 1], ends, reduction="none")
    return (errors * known).mean()


def forcing_loss(w: Weights, recipe: Recipe, clips: Clips) -> tuple[Tensor, Tensor]:
    """The loss, and recall_counts()."""
    spec, device = recipe.spec, clips.frames.device
    prefix = torch.randint(spec.prefix_frames + 1, (), device=device)
    t = noise_levels(recipe, clips, prefix)
    kept = torch.rand(t.shape, device=device) >= recipe.action_dropout
    actions = clips.actions * (kept[..., None] if spec.action_dim else kept)
    given = clips.frames if clips.faulty is None else clips.faulty
    given = worn(given, recipe.wear) if recipe.wear > 0 else given
    given = with_strays(given, spec, recipe.stray_patches) if recipe.stray_patches > 0 else given
    velocity = given - torch.randn_like(given)
    noisy = given - t[..., None, None, None] * velocity
    # A CUDA graph must redo the casts of the weights at every step, so autocast keeps none.
    with torch.autocast(device.type, torch.bfloat16, device.type == "cuda", cache_enabled=False):
        x, c, tokens = run_blocks(w, spec, noisy, actions, t, prefix)
        output = dit.unembed(w, spec, x, c)
        said = dit.outcomes(w, x, c) if spec.reward_head else None
    if spec.prediction == "velocity":
        error, weight = output.float() - velocity, t.square().clamp(max=0.5)
    else:
        error, weight = output.float() - clips.frames, (t > 0).float()
    squares, counts = error.square().mean(2), torch.zeros(2, device=device)
    if clips.recalled is not None:
        squares = squares * (1 + recipe.recall_weight * clips.recalled)
        counts = recall_counts(clips.recalled, error.detach(), t)
    if recipe.motion_weight > 0:
        moved = clips.frames.diff(dim=1, prepend=clips.frames[:, :1]).abs().amax(2)
        squares = squares * (1 + recipe.motion_weight * (moved > LEAST_MOTION))
    if clips.used is not None:
        weight = weight * clips.used
    loss = (squares.mean((2, 3)) * weight).mean()  # a clean frame is context only
    if said is not None and clips.outcomes is not None:
        loss = loss + recipe.outcome_weight * outcome_loss(w, said, clips.outcomes)
    if clips.facts is not None:
        read = nn.linear(nn.rms_norm(tokens, tokens.shape[-1:]), w[PROBE])
        loss = loss + recipe.fact_weight * (read - clips.facts[:, :, None]).square().mean()
    return loss, counts
