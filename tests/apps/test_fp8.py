"""--attention fp8, alone and with --dtype fp8."""

import json

import numpy as np
import pytest
from program import DEVICE, call, pong_scores, run

on_gpu = pytest.mark.skipif(DEVICE != "cuda", reason="needs a GPU")


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("--device cpu --attention fp8", "--attention fp8 needs a GPU"),
        ("--device auto --dtype fp32 --attention bf16", "--attention bf16 needs a GPU"),
        ("--attention int4", "bf16"),
    ],
)
def test_it_is_refused_where_it_cannot_be(words, message):
    assert message in call("--frames", "1", "-o", "a.npy", *words.split(), status=2)


def test_inspect_counts_a_byte_for_each_key_and_value():
    def caches(*words):
        return json.loads(call("inspect", "pong", "--json", "--batch", "1", *words))["caches_bytes"]

    # 6 layers, and 30 frames of 65 tokens, which fill 16 chunks of 128 keys.
    assert caches() == 6 * 2 * 30 * 65 * 192 * 2
    assert caches("--attention", "fp8") == 6 * 2 * 16 * 128 * 192
    refusal = call("inspect", "toy-wm-dit", "--attention", "fp8", status=2)
    assert "heads of 32, 64 or 128" in refusal


@on_gpu
def test_pong_in_fp8_keeps_its_game():
    words = "--dtype fp8 --attention fp8 --frames 1000 --seed"
    scores = [list(pong_scores(f"{words} {seed}").values()) for seed in range(4)]
    print("ball, motion, control:", np.mean(scores, axis=0))
    assert np.mean(scores, axis=0).min() >= 0.98


@on_gpu
@pytest.mark.parametrize("words", ["--attention fp8", "--attention fp8 --dtype fp8"])
def test_a_rollout_in_fp8_resumes_exactly_and_opens_in_bf16(words):
    run(f"{words} --actions 2 --frames 50 -o whole.npy")
    run(f"{words} --actions 2 --frames 35 -o first.npy --save-state a.state")
    run(f"{words} --actions 2 --frames 15 -o second.npy --resume a.state")
    run("--actions 2 --frames 1 -o bf16.npy --resume a.state")
    whole, second = np.load("whole.npy"), np.load("second.npy")
    assert np.array_equal(whole[35:], second)
    assert 0 < np.abs(np.load("bf16.npy")[0] - second[0]).mean() < 0.02
