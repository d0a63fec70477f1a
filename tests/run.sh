#!/usr/bin/env bash
# Installs what is missing, builds everything in build/ and runs the tests. See docs/testing.md.
set -euo pipefail

# shellcheck source=cmake/setup.sh
source "$(dirname "${BASH_SOURCE[0]}")/../cmake/setup.sh"

release_stages=(suites scores pretrained asan tsan ffmpeg toolchains package fuzz bare)
all_stages=("${release_stages[@]}" gpu)

usage() {
  cat <<EOF
Usage: tests/run.sh [--release | STAGE...] [--no-trainer] [-DOPTION=VALUE...]
  STAGE         One of: ${all_stages[*]}. The default is suites.
  --release     Every stage but gpu, which fails without an NVIDIA GPU
  --no-trainer  Install no PyTorch, which takes 6 GB; without it the trainer's suite is skipped
  -D...         CMake options for build/
A test fails if it needs a missing browser. To skip it instead, set WORLDGEN_WAIVE=browser.
EOF
}

stages=()
trainer=true
# The Python package is built for the Python that runs its tests.
options=(-DWORLDGEN_TESTS=ON -DPython_EXECUTABLE=/usr/bin/python3)
for argument in "$@"; do
  case $argument in
    --release) stages+=("${release_stages[@]}") ;;
    --no-trainer) trainer=false ;;
    -D*) options+=("$argument") ;;
    -h | --help) usage && exit ;;
    *)
      if [[ " ${all_stages[*]} " != *" $argument "* ]]; then usage >&2 && exit 2; fi
      stages+=("$argument")
      ;;
  esac
done
((${#stages[@]} > 0)) || stages=(suites)

# build FOLDER [TARGET...]
build() { cmake --build "$1" -j "$JOBS" --target "${2:-all}" "${@:3}"; }

ctest=(ctest -j "$JOBS" --output-on-failure --no-tests=error --test-dir)

# GCC 12's sanitizers fail at random under the address randomisation of newer kernels.
sanitized() {
  local launcher=()
  if setarch -R true 2>/dev/null; then launcher=(setarch -R); fi
  WORLDGEN_SANITIZED=1 "${launcher[@]}" "$@"
}

stage_suites() {
  if $trainer; then python_environment .cache/train tests/train/requirements.txt; fi
  configure default build "${options[@]}"
  build build
  "${ctest[@]}" build
}

stage_scores() {
  configure default build "${options[@]}"
  build build worldgen
  WORLDGEN_RELEASE=1 PYTEST_ADDOPTS="-k keeps_its_scores" "${ctest[@]}" build -R apps
}

stage_pretrained() {
  python_environment .cache/train tests/train/requirements.txt
  configure default build "${options[@]}"
  build build worldgen
  WORLDGEN_RELEASE=1 PYTEST_ADDOPTS="-k pretrained" "${ctest[@]}" build -R train
}

stage_asan() {
  configure asan build-asan
  build build-asan
  # The trainer's suite spends its time in PyTorch.
  sanitized "${ctest[@]}" build-asan -E train
}

# The CPU's thread pool, the encoders' pool, and the commands that run several threads of their own.
stage_tsan() {
  configure tsan build-tsan
  build build-tsan backend_tests test_output worldgen
  sanitized build-tsan/backend_tests --quick --test-case='the pool*,*thread*,invariance: whole*'
  # The test of the limit on open files renders 24,000 frames, about half an hour under TSan.
  PYTEST_ADDOPTS="-k '(test_batch or test_play) and not (test_play_page or open_files)'" \
    sanitized "${ctest[@]}" build-tsan -R 'output|apps'
}

need_micromamba() {
  command -v micromamba >/dev/null && return
  echo "micromamba is not installed"
  exit "$skipped"
}

stage_toolchains() {
  need_micromamba
  tests/package/toolchains.sh
}

stage_ffmpeg() {
  local prefix=$PWD/.cache/ffmpeg
  need_micromamba
  # The system's libzip would load an OpenSSL that is too old for this FFmpeg.
  [[ -e $prefix/lib/libzip.so ]] ||
    micromamba create -y -q -p "$prefix" -c conda-forge 'ffmpeg=*=gpl*' libzip
  configure default build-ffmpeg -DWORLDGEN_CUDA=OFF -DWORLDGEN_WERROR=ON \
    -DWORLDGEN_FFMPEG_ROOT="$prefix"
  build build-ffmpeg test_input test_output worldgen
  "${ctest[@]}" build-ffmpeg -R 'input|output|apps'
}

stage_package() {
  install_packages "${packaging_packages[@]}" fish git man-db zsh
  configure default build "${options[@]}"
  build build
  JOBS=$JOBS "${ctest[@]}" build -C release-stage -R 'install|packages'
}

stage_fuzz() { tests/fuzz/run.sh "${FUZZ_SECONDS:-20}"; }

stage_bare() {
  if ! as_root unshare --mount --pid --fork true; then
    echo "This machine gives no mount and process namespaces"
    exit "$skipped"
  fi
  if $trainer; then tests/package/bare.sh; else tests/package/bare.sh --no-trainer; fi
}

stage_gpu() {
  if $trainer; then
    python_environment .cache/train tests/train/requirements.txt
  else
    export WORLDGEN_WAIVE=python
  fi
  configure default build "${options[@]}"
  build build
  PYTHON=$(sed -n 's/^WORLDGEN_PYTHON:FILEPATH=//p' build/CMakeCache.txt) tests/gpu.sh build
}

install_packages "${build_packages[@]}" "${test_packages[@]}"
install_nanobind
if [[ ${stages[*]} == suites ]]; then
  stage_suites
  exit
fi

# A stage that fails does not stop the next. As the condition of an `if` it would ignore `set -e`.
skipped=77
results=()
failed=false
for stage in "${stages[@]}"; do
  echo "== $stage"
  SECONDS=0
  set +e
  (
    set -e
    "stage_$stage"
  )
  case $? in
    0) result=passed ;;
    "$skipped") result=skipped ;;
    *) result=FAILED failed=true ;;
  esac
  set -e
  results+=("$(printf '%-10s %-8s %5d s' "$stage" $result $SECONDS)")
done
printf '%s\n' "== Stages" "${results[@]}"
! $failed
