#!/usr/bin/env bash
# Runs the back-end suite and the program's tests on a GPU, side by side, and fails without one.
# Usage: tests/gpu.sh BUILD_FOLDER
# It builds and installs nothing, so the folder may hold just copies of worldgen, backend_tests and
# libworldgen-cuda*.so, if it is at the top of the checkout.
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

# Tests that need one of these are skipped where it is missing, and listed. Any other skip fails.
waived=browser,ffmpeg,websocket
left_out=(
  test_a_version_1_record_is_still_honoured  # its stored output is the CPU's
  test_a_model_that_overflows_is_named_and_leaves_no_figure  # its weights overflow on the CPU
  test_a_full_disk_loses_no_earlier_file  # needs user namespaces
  test_a_signal_during_convert_leaves_the_earlier_conversion  # needs file leases; uses no GPU
  test_a_checkpoint_over_4_gib_is_mapped  # limits memory to less than CUDA takes
  test_the_mpirun_script_with_two_ranks  # needs Open MPI
  test_pong_keeps_its_scores  # in the scores stage
  test_a_silent_client_loses_its_seat  # in the sanitizers' stages
)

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
  local options=(-q -rfEs -p no:cacheprovider -k "$(printf 'not %s and ' "${left_out[@]}")test")
  if "$python" -c 'import xdist' 2>/dev/null; then options+=(-n "$workers"); fi
  WORLDGEN=$build/worldgen WORLDGEN_DEVICE=cuda WORLDGEN_WAIVE=$waived \
    "$python" -B -m pytest "${options[@]}" tests/apps | tee "$logs/apps"
}

# It needs PyTorch and Gymnasium, as the trainer's environment has.
python_suite() {
  local with_torch=.cache/train/bin/python
  [[ -x $with_torch ]] || with_torch=$python
  if [[ ! -d $build/python ]] || ! "$with_torch" -c 'import gymnasium, torch' 2>/dev/null; then
    echo "Skipped: tests/python/test_cuda.py, which needs the Python package, PyTorch and Gymnasium"
    return
  fi
  WORLDGEN=$build/worldgen WORLDGEN_DEVICE=cuda PYTHONPATH=$build/python \
    "$with_torch" -B -m pytest -q -rfEs -p no:cacheprovider tests/python/test_cuda.py
}

failed=()
backend_suite &
program_suite || failed+=("the program's tests")
python_suite || failed+=("the Python package's tests")
wait $! || failed+=("the back-end suite")
if [[ $(WORLDGEN_GPU_KERNELS=warp "$build/worldgen" bench --seconds 0.1 --json) == *per-warp* ]]; then
  echo "With per-warp kernels:"
  WORLDGEN_GPU_KERNELS=warp workers=$((2 * workers)) backend_suite || failed+=("per-warp kernels")
fi
if grep ^SKIPPED "$logs/apps" | grep -v 'waived: '; then failed+=("a skip that was not waived"); fi

printf 'Left out: %s\n' "${left_out[@]}"
if ((${#failed[@]} > 0)); then
  printf 'FAILED: %s\n' "${failed[@]}" >&2
  exit 1
fi
echo "Passed on the GPU: $count back-end cases, and the program's tests"
