#!/usr/bin/env bash
# Records Atari Boxing, trains a world model on it and scores that. docs/reinforcement-learning.md
# says what to install. Usage: atari.sh [FOLDER]
set -euo pipefail

# shellcheck source=samples/rl/common.sh
source "$(dirname "${BASH_SOURCE[0]}")/common.sh"
mkdir -p "${1:-runs/atari}"
cd "${1:-runs/atari}"

game=(ALE/Boxing-v5 --size 32x32 --crop "24,32,112,148" --hold 8)
record_until 16 train "${game[@]}"
record_until 2 held-out "${game[@]}" --seed 100000
learn 8000
