#!/usr/bin/env bash
# Records Pendulum's pixels, trains a world model on them, and trains a policy inside that model.
# docs/reinforcement-learning.md says what to install. Usage: pendulum.sh [FOLDER]
set -euo pipefail

here=$(cd "$(dirname "${BASH_SOURCE[0]}")" && pwd)
# shellcheck source=samples/rl/common.sh
source "$here/common.sh"
mkdir -p "${1:-runs/pendulum}"
cd "${1:-runs/pendulum}"

# Random torques rarely lift the rod, so it is upright mostly just after a random start. The short
# episodes have more of that, and the longer ones have it swinging back up.
task=(Pendulum-v1 --size 32x32 --crop "120,120,260,260" --hold 6)
record_until 600 train "${task[@]}" --max-steps 50
record_until 1200 train "${task[@]}" --max-steps 20
record_until 40 held-out "${task[@]}" --max-steps 50 --seed 100000
learn 8000

[[ -e in-model.zip ]] ||
  python3 "$here/policy.py" train --config model/config.yaml --starts train -o in-model.zip
[[ -e in-real.zip ]] || python3 "$here/policy.py" train -o in-real.zip
python3 "$here/policy.py" score random in-model.zip in-real.zip | tee returns.jsonl
python3 "$here/film.py" in-model.zip model/config.yaml -o pendulum.gif
