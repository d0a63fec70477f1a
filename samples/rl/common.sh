# shellcheck shell=bash
# The steps that both scripts take. Each is skipped or resumed if an earlier run has made its files.

# record_until COUNT FOLDER OPTION...: adds episodes until the folder has that many.
record_until() {
  local count=$1 folder=$2 missing
  shift 2
  mkdir -p "$folder"
  missing=$((count - $(find "$folder" -name 'episode-*.npz' | wc -l)))
  ((missing <= 0)) || python3 -m worldgen.record "$@" --episodes "$missing" -o "$folder"
}

# learn STEPS: trains a model on train/, and scores it on held-out/.
learn() {
  python3 -m worldgen_train.train --recipe small --data train --val held-out --steps "$1" -o model
  worldgen eval --config model/config.yaml --data held-out --context 3 --horizon 8 \
    --plot scores.png --strip strip.png | tee scores.txt
}
