#!/usr/bin/env bash
# Installs what is missing, builds everything in build/ and runs the tests.
# Usage: tests/run.sh [--release] [--no-trainer] [CMAKE_OPTIONS...]
# --release adds the sanitizers, and conda-forge's newest FFmpeg if micromamba is there.
# --no-trainer installs no PyTorch, which takes 6 GB; without it the trainer's suite is skipped.
set -euo pipefail

# shellcheck source=cmake/setup.sh
source "$(dirname "${BASH_SOURCE[0]}")/../cmake/setup.sh"

release=false
trainer=true
options=(-DWORLDGEN_TESTS=ON)
for argument in "$@"; do
  case $argument in
    --release) release=true ;;
    --no-trainer) trainer=false ;;
    -D*) options+=("$argument") ;;
    *)
      echo "Usage: tests/run.sh [--release] [--no-trainer] [-DOPTION=VALUE...]" >&2
      exit 2
      ;;
  esac
done

# run_suites PRESET FOLDER PATTERN [OPTIONS...]
run_suites() {
  local preset=$1 folder=$2 pattern=$3 launcher=()
  shift 3
  echo "== $folder"
  configure "$preset" "$folder" "$@"
  cmake --build "$folder" -j "$JOBS"
  # GCC 12's sanitizers fail at random under the address randomisation of newer kernels.
  if [[ $preset == *san ]] && setarch -R true 2>/dev/null; then launcher=(setarch -R); fi
  "${launcher[@]}" ctest --test-dir "$folder" -R "$pattern" -j "$JOBS" --output-on-failure \
    --no-tests=error
}

run_with_newest_ffmpeg() {
  local prefix=$PWD/.cache/ffmpeg
  if ! command -v micromamba >/dev/null; then
    echo "== Skipped conda-forge's FFmpeg: micromamba is not installed"
    return
  fi
  # The system's libzip would load an OpenSSL that is too old for this FFmpeg.
  [[ -e $prefix/lib/libzip.so ]] ||
    micromamba create -y -q -p "$prefix" -c conda-forge 'ffmpeg=*=gpl*' libzip
  run_suites default build-ffmpeg 'input|output|apps' -DWORLDGEN_CUDA=OFF -DWORLDGEN_WERROR=ON \
    -DWORLDGEN_FFMPEG_ROOT="$prefix"
}

install_packages "${build_packages[@]}" "${test_packages[@]}"
if $trainer; then python_environment .cache/train tests/train/requirements.txt; fi
run_suites default build . "${options[@]}"
if $release; then
  WORLDGEN_SANITIZED=1 run_suites asan build-asan .
  WORLDGEN_SANITIZED=1 run_suites tsan build-tsan 'backend_cpu|output|apps'
  run_with_newest_ffmpeg
fi
