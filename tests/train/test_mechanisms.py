"""Retention and positions against golden values, and training passes against rollouts."""

import pytest
import torch
from program import ROOT
from safetensors.torch import load_file
from worldgen_train import positions
from worldgen_train.clip import predict_clips
from worldgen_train.retention import retain
from worldgen_train.sampler import Sampler, predict
from worldgen_train.spec import Spec
from worldgen_train.weights import initial_weights

RETENTION = load_file(ROOT / "tests/data/mechanisms/retention.safetensors")
POSITIONS = load_file(ROOT / "tests/data/mechanisms/positions.safetensors")
CPU = torch.device("cpu")


def error(actual, expected):
    return float((actual.detach() - expected.detach()).norm() / expected.detach().norm())


def parallel_form(q, k, v, g, open_chunk):
    """In double precision. A token reads the state at the end of its chunk."""
    q, k, v, totals = q.double(), k.double(), v.double(), g.double().cumsum(-1)
    token = torch.arange(g.shape[-1])
    last = token // open_chunk * open_chunk + open_chunk - 1
    decay = (totals[..., last, None] - totals[..., None, :]).exp() * (token <= last[:, None])
    return (q @ k.mT * decay / q.shape[-1] ** 0.5) @ v


@pytest.mark.parametrize(("chunk", "group"), [(48, 128), (8, 128), (1, 128), (4, 5), (1, 3)])
def test_retention_and_its_gradients_are_golden_in_any_chunks_and_groups(chunk, group):
    inputs = {name: RETENTION[name].clone().requires_grad_() for name in [*"qkvg", "state_in"]}
    q, k, v, g, state = inputs.values()
    assert error(retain(q, k, v, g, chunk, group=group)[0], RETENTION["out"]) < 1e-5
    out, after = retain(q, k, v, g, chunk, "causal", state, group)
    assert error(out, RETENTION["out_from_state"]) < 1e-5
    assert error(after, RETENTION["state_out"]) < 1e-5
    out.backward(RETENTION["grad.out"])
    for name, tensor in inputs.items():
        assert error(tensor.grad, RETENTION["grad." + name]) < 1e-4, name


def test_the_open_mask_and_its_gradients_follow_the_parallel_form():
    inputs = [RETENTION[name].clone().requires_grad_() for name in "qkvg"]
    assert error(parallel_form(*inputs, 1), RETENTION["out"]) < 1e-5
    results = retain(*inputs, 6, "open", group=3)[0], parallel_form(*inputs, 6).float()
    assert error(*results) < 1e-5
    gradients = [torch.autograd.grad(out, inputs, RETENTION["grad.out"]) for out in results]
    assert max(map(error, *gradients)) < 1e-4


def test_slow_decay_survives_autocast():
    ones = torch.ones(1, 1000, 2)
    with torch.autocast("cpu", torch.bfloat16):
        _, state = retain(ones, 0 * ones, ones, torch.full((1, 1000), -1e-4), 1, state=ones[:, :2])
    assert float(state[0, 0, 0]) == pytest.approx(0.904837, abs=1e-5)


def test_positions_are_golden():
    for heads in (1, 2, 3, 6, 8, 12, 20):
        assert error(positions.alibi_slopes(heads), POSITIONS[f"alibi.slopes.{heads}"]) < 1e-6
    spec = Spec(width=3, height=3, d_model=12, n_heads=6, rope_type="alibi")
    distance = (torch.arange(5)[:, None] - torch.arange(5))[None]
    bias = positions.frame_bias(spec, distance, distance >= 0, torch.float32)[:, 0, ::2, ::2]
    assert torch.allclose(bias[:, -1], POSITIONS["alibi.bias_last"])
    assert torch.allclose(bias.tril(), POSITIONS["alibi.bias_full"].tril())
    spec = Spec(d_model=48, n_heads=3, C=10_000, rope_type="neox")
    sin, cos = (table[5:] for table in positions.computed_tables(spec, 12, CPU))
    assert (
        error(positions.rotate(spec, POSITIONS["neox.in"], sin, cos), POSITIONS["neox.out"]) < 1e-5
    )


@pytest.mark.parametrize("frames", [3, 11])
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"model_id": "dit_dforce"},
        {"retention_layers": [0], "stem": "linear"},
        {"retention_layers": [1], "retention_mask": "causal", "prefix_frames": 2},
        {"rope_type": "neox", "rope_dim": 4, "block": "parallel", "scale_logits": True},
        {"rope_type": "alibi", "prefix_frames": 3},
        {"rope_type": "alibi", "sink_frames": 1},
        {"sink_frames": 2, "prefix_frames": 3},
    ],
    ids=str,
)
def test_a_training_pass_gives_each_frame_what_a_rollout_gives_it(options, frames):
    tiny = Spec(width=4, height=4, patch_size=2, d_model=16, n_heads=2, n_blocks=2, n_window=4)
    spec = tiny.changed(options)
    w, prefix = initial_weights(spec), spec.prefix_frames
    clip, actions = torch.rand(2, frames + 1, 3, 4, 4), torch.randint(4, (2, frames + 1))
    whole, _ = predict_clips(
        w, spec, clip, actions, torch.zeros(actions.shape), torch.tensor(prefix)
    )
    sampler = Sampler(w, spec, 1)
    if prefix:
        sampler.prefix(clip[:, :prefix], actions[:, :prefix])
    for index in range(prefix, frames + 1):
        frame, action = clip[:, index, None], actions[:, index, None]
        single, _ = predict(w, spec, frame, action, torch.tensor(0.0), sampler.past)
        assert error(whole[:, index], single[:, 0]) < 1e-5
        sampler.prefix(frame, action)
