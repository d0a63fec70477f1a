#!/usr/bin/env bash
# Installs what is missing, builds build/worldgen and renders the sample Pong model, played by its
# pilot, to out.mp4 in the working directory. With arguments, it runs worldgen with those instead.
set -euo pipefail

start=$PWD
# shellcheck source=cmake/setup.sh
source "$(dirname "${BASH_SOURCE[0]}")/../cmake/setup.sh"
program=$PWD/build/worldgen

install_packages "${build_packages[@]}"
install_nanobind >&2 || echo "Going on without the Python package" >&2
configure default build -DWORLDGEN_TESTS=OFF -DWORLDGEN_WERROR=OFF >&2
cmake --build build -j "$JOBS" >&2

cd "$start"
(($# > 0)) || set -- --pilot pong-pilot --frames 300 --output out.mp4
exec "$program" "$@"
