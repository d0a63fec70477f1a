"""The PyTorch baselines: random weights, a full window, 4 steps, no guidance.

On a GPU it is tuned: bf16, blocks through torch.compile, keys cached already rotated, the faster of
flash and cuDNN attention, and a whole frame as one CUDA graph. Frames stay on the GPU, so the
figure flatters it slightly. On a CPU it is the plain model in fp32.
"""

import argparse
import ctypes
import platform
import statistics
import time
from pathlib import Path

import torch
from torch import Tensor
from torch.nn import functional as nn
from torch.nn.attention import SDPBackend, sdpa_kernel

from worldgen_train import dit
from worldgen_train.command_line import exit_on_bad_input, positive
from worldgen_train.positions import rotary_tables
from worldgen_train.sampler import Sampler, schedule
from worldgen_train.spec import Spec
from worldgen_train.weights import initial_weights

STEPS = 4
GRAPH_REPLAYS = 40
FEWEST_CPU_FRAMES = 5


@torch.no_grad()
def frame_graph(spec: Spec, batch: int, backend: SDPBackend) -> tuple[torch.cuda.CUDAGraph, object]:
    """The graph of one frame, and the tensors that must live as long as it does."""
    w = {name: tensor.cuda().bfloat16() for name, tensor in initial_weights(spec).items()}
    blocks, n = dit.block_weights(w, spec), spec.n_window * spec.tokens
    sin, cos = (table[-spec.tokens :] for table in rotary_tables(w, spec))
    shape = (batch, spec.n_heads, n, spec.d_head)
    caches = [
        [torch.randn(shape, device="cuda", dtype=torch.bfloat16) for _ in "kv"] for _ in blocks
    ]
    slot = torch.arange(n - spec.tokens, n, device="cuda")
    actions, ts = torch.ones(batch, 1, dtype=torch.long, device="cuda"), schedule(STEPS).cuda()

    def cached_block(b: dit.Weights, x: Tensor, c: Tensor, keys: Tensor, values: Tensor) -> Tensor:
        def attend(q: Tensor, k: Tensor, v: Tensor) -> Tensor:
            q = dit.position(b, spec, q, 0, sin, cos).transpose(1, 2)
            k = dit.position(b, spec, k, 1, sin, cos).transpose(1, 2)
            keys.index_copy_(2, slot, k)
            values.index_copy_(2, slot, v.transpose(1, 2))
            mixed = nn.scaled_dot_product_attention(q, keys, values, scale=spec.logit_scale)
            return mixed.transpose(1, 2)

        return dit.block(b, spec, x, c, attend)

    torch.compiler.reset()
    # Without a tag the second attention back end reuses the first one's kernels.
    torch.compiler.config.cache_key_tag = backend.name
    block = torch.compile(cached_block, dynamic=False)
    embed = torch.compile(dit.embed, dynamic=False)
    unembed = torch.compile(dit.unembed, dynamic=False)
    condition = torch.compile(dit.condition, dynamic=False)

    def frame() -> Tensor:
        z = torch.randn(batch, 1, *spec.frame_shape, device="cuda", dtype=torch.bfloat16)
        for i in range(STEPS):
            c, x = condition(w, spec, actions, ts[i].repeat(batch, 1)), embed(w, spec, z)
            for b, (keys, values) in zip(blocks, caches, strict=True):
                x = block(b, x, c, keys, values)
            z = z + (ts[i] - ts[i + 1]) * unembed(w, spec, x, c)
        return z

    with sdpa_kernel(backend):
        for _ in range(3):
            frame()
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph):
            frame()
    return graph, (w, caches, slot, actions, ts)


def graph_milliseconds(spec: Spec, batch: int, backend: SDPBackend) -> float:
    graph, _tensors = frame_graph(spec, batch, backend)
    times = []
    for _ in range(GRAPH_REPLAYS):
        begin, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
        begin.record()
        graph.replay()
        end.record()
        end.synchronize()
        times.append(float(begin.elapsed_time(end)))
    return statistics.median(times)


def keep_freed_memory() -> None:
    """By default glibc hands large tensors back to the system, and the page faults of getting them
    again can halve PyTorch's speed."""
    if platform.libc_ver()[0] == "glibc":
        trim_threshold, mmap_max = -1, -4  # from malloc.h
        libc = ctypes.CDLL(None)
        libc.mallopt(trim_threshold, 2**31 - 1)
        libc.mallopt(mmap_max, 0)


def cpu_milliseconds(spec: Spec, batch: int, seconds: float) -> float:
    keep_freed_memory()
    sampler = Sampler(initial_weights(spec), spec, STEPS)
    actions = torch.ones(batch, dtype=torch.long)
    for _ in range(spec.n_window):
        sampler.prompt(torch.randn(batch, *spec.frame_shape), actions)
    times: list[float] = []
    while len(times) <= FEWEST_CPU_FRAMES or sum(times[1:]) < seconds:
        begin = time.perf_counter()
        sampler.generate(torch.randn(batch, *spec.frame_shape), actions)
        times.append(time.perf_counter() - begin)
    return 1000 * statistics.median(times[1:])  # the first is warm-up


def measure(spec: Spec, batch: int, device: str, seconds: float) -> dict[str, float]:
    """Median milliseconds a step for each variant of the baseline. `seconds` is for the CPU."""
    if device == "cpu":
        return {"eager": cpu_milliseconds(spec, batch, seconds)}
    if spec.retention_layers or spec.rope_type == "alibi":
        raise ValueError("the GPU baseline has neither retention nor ALiBi; use --device cpu")
    if not torch.cuda.is_available():
        raise ValueError("PyTorch finds no CUDA device; use --device cpu")
    torch.backends.cudnn.benchmark = True
    return {
        backend.name.lower(): graph_milliseconds(spec, batch, backend)
        for backend in (SDPBackend.FLASH_ATTENTION, SDPBackend.CUDNN_ATTENTION)
    }


def add_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--device", choices=("cpu", "cuda"), required=True)
    parser.add_argument(
        "--batch",
        type=lambda text: [positive(item) for item in text.split(",")],
        default=[1],
        metavar="B,B,...",
        help="numbers of worlds (default 1)",
    )
    parser.add_argument("--seconds", type=float, default=3.0, help="of each timing (default 3)")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--config", type=Path, help="for the shape (default: the published dit)")
    add_options(parser)
    args = parser.parse_args()
    with exit_on_bad_input(parser):
        spec = Spec.read(args.config) if args.config else Spec()
        for batch in args.batch:
            for variant, ms in measure(spec, batch, args.device, args.seconds).items():
                rate = 1000 * batch / ms
                print(f"batch {batch} {variant}: {ms:.3f} ms, {rate:.1f} frames/s", flush=True)


if __name__ == "__main__":
    main()
