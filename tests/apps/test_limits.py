"""Input past a limit is refused by name in under 200 MB. With -s, this prints what each took."""

import subprocess
import sys
from pathlib import Path

import oversized as big
import pytest
from oversized import MIB, filled
from program import ROOT, SANITIZED, TIMEOUT, TINY, command

# A child's peak starts at its parent's size, so a small process stands in between.
MEASURE = """
import os, sys
_, status, usage = os.wait4(os.posix_spawn(sys.argv[1], sys.argv[1:], os.environ), 0)
print(os.waitstatus_to_exitcode(status), usage.ru_utime + usage.ru_stime, usage.ru_maxrss * 1024)
"""

WAYPOINT = ROOT / "tests/data/waypoint/config.yaml"
CONFIG = "--frames 1 --config f"
BENCH = "bench --seconds 0 --random-weights --config f"
JOBS = f"batch f {TINY}"
WEIGHTS = f"{TINY} --frames 1 --weights f"
ACTIONS = f"{TINY} --frames 1 --actions f"
PROMPT = f"{TINY} --frames 1 --prompt f"
TENSOR = '{"x": {"dtype": "F32", "shape": [%s], "data_offsets": [0, 4000000000000]}}'

CASES = {
    "YAML size": (CONFIG, lambda: "#" * 3 * MIB, "larger than 2 MiB"),
    "YAML aliases": (CONFIG, big.multiplied_aliases, "with aliases expanded"),
    "YAML aliases at the end": (
        CONFIG,
        lambda: "a:\n" + "- xxxxxxx\n" * 199_000 + big.multiplied_aliases(),
        "with aliases expanded",
    ),
    "YAML merges": (CONFIG, big.nested_merges, "with aliases expanded"),
    "YAML brackets": (CONFIG, lambda: filled("", "["), "200000 values"),
    "YAML masked brackets": (CONFIG, lambda: filled("", '["]",'), "200000 values"),
    "YAML dashes": (CONFIG, lambda: filled("", "- "), "64 levels"),
    "YAML lines": (CONFIG, lambda: filled("", "- xx\n"), "200000 values"),
    "YAML list": (CONFIG, lambda: filled("[", "x,", "]"), "200000 values"),
    "YAML masked list": (CONFIG, lambda: filled('["]",', "x,", "]"), "200000 values"),
    "YAML other tokens": (CONFIG, lambda: filled("[", "? ", "]"), "200000 values"),
    "YAML keys": (
        CONFIG,
        lambda: "".join(f"key{i}:\n" for i in range(95_000)) + "model: {}",
        "unknown keys",
    ),
    "toy-wm shape": (BENCH, lambda: big.toy_wm(width=10**9), "1 to 2048"),
    "toy-wm weights": (BENCH, lambda: big.toy_wm(d_model=8192, n_blocks=256), "GB"),
    "Waypoint shape": (BENCH, lambda: big.waypoint(n_layers=10**9), "1 to 256"),
    "Waypoint weights": (BENCH, lambda: big.waypoint(d_model=16384, n_layers=256), "GB"),
    "jobs": (JOBS, lambda: f"jobs: [{{seeds: {{count: {10**18}}}}}]", "1 to 100000"),
    "jobs in all": (
        JOBS,
        lambda: filled("jobs:\n", "- seeds: {count: 999}\n", "", 700_000),
        "100000",
    ),
    "jobs' text": (
        JOBS,
        lambda: big.sweep(f"output: 'a{{seed}}.npy', actions: '{'1,2,' * 10_000}1*{{seed}}'"),
        "limit",
    ),
    "jobs' outputs": (
        JOBS,
        lambda: big.sweep(f"output: {[f'{i}_{{seed}}.npy' for i in range(1000)]}"),
        "limit",
    ),
    "repeat": (ACTIONS, lambda: f"1*{10**18}", "limit of 1000000000000 steps"),
    "actions' size": (ACTIONS, lambda: "1\n" * 9 * MIB, "larger than 16 MiB"),
    "changes": (ACTIONS, lambda: filled("", "1\n2\n", size=16 * MIB), "2000000 times"),
    "changes of keys": (
        f"--config {WAYPOINT} --frames 1 --actions f",
        lambda: filled("", "W\nS\n", size=16 * MIB),
        "2000000 times",
    ),
    "changes in a CSV": (ACTIONS, lambda: filled("action\n", "1\n2\n", "", 16 * MIB), "2000000"),
    "changes in .npy": (ACTIONS, big.alternating_npy, "2000000 times"),
    "columns": (ACTIONS, lambda: filled("t,action\n", "1,", size=16 * MIB), "cells"),
    "JSON depth": (ACTIONS, lambda: filled("", "[", size=16 * MIB), "64 levels"),
    "JSON values": (ACTIONS, lambda: filled("[", "1,", "1]", 16 * MIB), "400000 values"),
    "header size": (WEIGHTS, lambda: b"\0\0\0\0\0\4\0\0{}", "limit is 16 MiB"),
    "tensor size": (WEIGHTS, lambda: big.safetensors(TENSOR % 10**12), "needs 4000000000"),
    "tensor rank": (WEIGHTS, lambda: big.safetensors(TENSOR % ("1," * 99 + "1")), "16 dimensions"),
    "tensor name": (
        WEIGHTS,
        lambda: big.safetensors(
            filled('{"', "_orig_mod.", '":{"dtype":"U8","shape":[0],"data_offsets":[0,0]}}')
        ),
        "1024 bytes",
    ),
    "pickle size": (WEIGHTS, lambda: big.pickled(b"N" * 17 * MIB), "limit of 16 MiB"),
    "pickle depth": (WEIGHTS, lambda: big.pickled(b")" + b"\x85\x94" * MIB), "1000000 values"),
    "pickle items": (
        WEIGHTS,
        lambda: big.pickled(b"]" + b"Na" * 6 * MIB + b"\x85\x94" * MIB),
        "1000000 values",
    ),
    "zip bomb": (WEIGHTS, lambda: big.large_checkpoint(stride=1), "would expand"),
    "expanded views": (WEIGHTS, lambda: big.large_checkpoint(stride=0), "would expand"),
    "bundle": ("--replay f", lambda: big.bundle("actions.txt", 17 * MIB), "limit of 16 MiB"),
    "array size": (PROMPT, lambda: big.npy((10**6, 1000, 1000, 3)), "needs 12000000000"),
    "PNG size": (PROMPT, lambda: big.png(30_000), "134217728 pixels"),
    "PNG bomb": (PROMPT, lambda: big.png(1, stored_mib=1000), "more data than"),
    "JPEG size": (PROMPT, lambda: big.jpeg(65_000), "134217728 pixels"),
    "GIF size": (PROMPT, lambda: big.gif(15_000), "134217728 pixels"),
    "video size": (PROMPT, lambda: "YUV4MPEG2 W15000 H15000 F1:1\nFRAME\n", "134217728 pixels"),
}


@pytest.mark.parametrize("case", CASES)
def test_refusal(case):
    words, make, cause = CASES[case]
    content = make()
    Path("f").write_bytes(content.encode() if isinstance(content, str) else content)
    line = [sys.executable, "-S", "-c", MEASURE, *command(words)]
    result = subprocess.run(line, capture_output=True, text=True, timeout=TIMEOUT, check=True)
    status, seconds, peak = map(float, result.stdout.split())
    print(f"{case}: {seconds:.2f} s of CPU, {peak / 1e6:.0f} MB")
    assert status == 2 and cause in result.stderr and len(result.stderr) < 500, result.stderr[:999]
    assert peak < 200e6 or SANITIZED
