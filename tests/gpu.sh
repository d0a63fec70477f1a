#!/usr/bin/env bash
# Runs the back-end suite, the program's tests and the Python package's on a GPU, and fails without one.
# Usage: tests/gpu.sh BUILD_FOLDER
# It builds and installs nothing, so the folder may hold just copies of worldgen, backend_tests and
# libworldgen-cuda*.so, if it is at the top of the checkout. Without the Python package in its
# python/, set WORLDGEN_WAIVE=python.
# On Hopper the back-end suite then runs again, with the kernels of other cards.
# PYTHON names a Python with pytest, NumPy, Pillow, psutil and aiohttp.
set -euo pipefail

if (($# != 1)) || [[ ! -x $1/worldgen || ! -x $1/backend_tests ]]; then
  echo "Usage: tests/gpu.sh BUILD_FOLDER, where the folder has worldgen and backend_tests" >&2
  exit 2
fi
build=$(realpath "$1")
cd "$(dirname "${BASH_SOURCE[0]}")/.."
python=${PYTHON:-python3}
if ! "$build/worldgen" inspect pong-pilot >/dev/null; then
  echo "FAILED: worldgen does not find the bundled configs; move $build into $PWD" >&2
  exit 1
fi
# Half of the cores go to each suite. Every process takes a CUDA context, so there are at most 16.
workers=$((($(nproc) + 1) / 2))
workers=$((workers > 8 ? 8 : workers))

# Tests that need one of these are skipped where it is missing, as are those marked cpu_only. All
# are listed. Any other skip fails.
waived=browser,ffmpeg,websocket

with_torch=.cache/train/bin/python
[[ -x $with_torch ]] || with_torch=$python
with_package=(env "PYTHONPATH=$build/python${PYTHONPATH:+:$PYTHONPATH}" "$with_torch" -B)
has_package=true
if ! lack=$("${with_package[@]}" -c 'import worldgen, gymnasium, torch' 2>&1); then
  has_package=false
  if [[ ,${WORLDGEN_WAIVE-}, != *,python,* ]]; then
    echo "FAILED: the Python package's tests cannot run with $with_torch: ${lack##*$'\n'}" >&2
    echo "To go without them, set WORLDGEN_WAIVE=python." >&2
    exit 1
  fi
fi

# --no-skip adds the cases that run only on request.
backend=("$build/backend_tests" --device=cuda --no-skip --no-colors --no-intro)
if ! cases=$("${backend[@]}" --list-test-cases); then
  printf '%s\n' "$cases" "FAILED: there is no usable GPU" >&2
  exit 1
fi
if ! grep -q '^waypoint: the full-size model' <<<"$cases"; then
  echo "FAILED: backend_tests has no full-size Waypoint case" >&2
  exit 1
fi
count=$(sed -n 's/.*passing the current filters: //p' <<<"$cases")

logs=$(mktemp -d)
trap 'rm -rf "$logs"' EXIT

# Each case has a process of its own, as most of its time goes to the reference on the CPU.
# shellcheck disable=SC2016  # the inner shell expands these
backend_suite() {
  seq "$count" -1 1 | xargs -P "$workers" -I {} sh -c '
    log=$0/{}.log
    "$@" --first={} --last={} --duration >"$log" 2>&1 &&
      ! grep -q "^skipped" "$log" && grep "^[0-9.]* s: " "$log" && exit
    cat "$log"
    exit 1' "$logs" "${backend[@]}"
}

program_suite() {
  local options=(-q -rfEs -p no:cacheprovider)
  if "$python" -c 'import xdist' 2>/dev/null; then options+=(-n "$workers"); fi
  WORLDGEN=$build/worldgen WORLDGEN_DEVICE=cuda WORLDGEN_WAIVE=$waived \
    "$python" -B -m pytest "${options[@]}" tests/apps | tee "$logs/apps"
}

python_suite() {
  if ! $has_package; then
    echo "SKIPPED tests/python/test_cuda.py: waived: python"
    return
  fi
  WORLDGEN=$build/worldgen WORLDGEN_DEVICE=cuda \
    "${with_package[@]}" -m pytest -q -rfEs -p no:cacheprovider tests/python/test_cuda.py
}

failed=()
backend_suite &
program_suite || failed+=("the program's tests")
wait $! || failed+=("the back-end suite")
# Alone, because one of its tests watches the card's free memory.
python_suite || failed+=("the Python package's tests")
if [[ $(WORLDGEN_GPU_KERNELS=warp "$build/worldgen" bench --seconds 0.1 --json) == *per-warp* ]]; then
  echo "With per-warp kernels:"
  WORLDGEN_GPU_KERNELS=warp workers=$((2 * workers)) backend_suite || failed+=("per-warp kernels")
fi
if grep ^SKIPPED "$logs/apps" | grep -Ev 'waived: |CPU only: '; then
  failed+=("a skip that was not waived")
fi

if ((${#failed[@]} > 0)); then
  printf 'FAILED: %s\n' "${failed[@]}" >&2
  exit 1
fi
echo "Passed on the GPU: $count back-end cases, and the program's tests"
