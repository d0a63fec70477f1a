#!/usr/bin/env bash
# Builds for the CPU with the oldest and the newest supported toolchains, from conda-forge, and runs
# the tests that depend on them. It is the `toolchains` stage of tests/run.sh, and needs micromamba.
# Usage: tests/package/toolchains.sh [oldest] [newest]
set -euo pipefail

# shellcheck source=cmake/setup.sh
source "$(dirname "${BASH_SOURCE[0]}")/../../cmake/setup.sh"

# environment FOLDER PACKAGE...
environment() {
  [[ -e $1/complete ]] && return
  micromamba create -y -q -p "$1" -c conda-forge "${@:2}"
  touch "$1/complete"
}

# try_toolchain NAME GCC_VERSION [FFMPEG_PACKAGE]
try_toolchain() {
  local folder=build-$1 tools=$PWD/.cache/gcc-$2 ffmpeg=$PWD/.cache/ffmpeg-$1
  local options=(-DWORLDGEN_CUDA=OFF -DWORLDGEN_LIBRARY=OFF) libraries=/usr/lib/x86_64-linux-gnu
  environment "$tools" "gxx_impl_linux-64=$2"
  if [[ -n ${3:-} ]]; then
    # The system's libzip might load an OpenSSL that is too old for this FFmpeg.
    environment "$ffmpeg" "$3" libzip
    options+=(-DWORLDGEN_FFMPEG_ROOT="$ffmpeg")
  fi
  # These compilers have a C library of their own, but the other libraries are the system's.
  local flags="--sysroot=/ -idirafter /usr/include/x86_64-linux-gnu -B$libraries"
  CC=$tools/bin/x86_64-conda-linux-gnu-gcc CXX=$tools/bin/x86_64-conda-linux-gnu-g++ \
    CFLAGS=$flags CXXFLAGS=$flags \
    LDFLAGS="-L$libraries -Wl,-rpath-link,${3:+$ffmpeg/lib:}$libraries" \
    configure default "$folder" -DCMAKE_LIBRARY_ARCHITECTURE=x86_64-linux-gnu "${options[@]}"
  cmake --build "$folder" -j "$JOBS" --target test_input test_output worldgen
  PYTEST_ADDOPTS="-k 'test_render or test_prompt_options or test_hub'" \
    ctest --test-dir "$folder" -j "$JOBS" --output-on-failure --no-tests=error -R 'input|output|apps'
}

(($# > 0)) || set -- oldest newest
for name in "$@"; do
  case $name in
    oldest) try_toolchain oldest 11 'ffmpeg=4.4=gpl*' ;;
    newest) try_toolchain newest 14 ;; # the `ffmpeg` stage has the newest FFmpeg
    *) echo "Usage: tests/package/toolchains.sh [oldest] [newest]" >&2 && exit 2 ;;
  esac
done
