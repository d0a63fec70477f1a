#!/bin/sh
# Shares a jobs file among MPI ranks. Each takes its own jobs, and a GPU by its rank on its host.
#
#   samples/batch_mpirun.sh RANKS JOBS.yaml [options of worldgen batch]
#
# WORLDGEN is the program (default: build/worldgen). MPIRUN is the launcher with any options of
# its own, such as "mpirun --hostfile hosts". All hosts must see the same files.
set -eu

if [ $# -lt 2 ]; then
  echo "usage: $0 RANKS JOBS.yaml [options of worldgen batch]" >&2
  exit 2
fi
ranks=$1
shift
worldgen=${WORLDGEN:-$(dirname "$0")/../build/worldgen}

# Open MPI would pin each rank to one core, and stop all ranks when one reports a failed job.
export OMPI_MCA_hwloc_base_binding_policy=none
export PRTE_MCA_hwloc_default_binding_policy=none # the same, from Open MPI 5 on
results=$(mktemp)
trap 'rm -f "$results"' EXIT

# So each rank prints its status and exits with 0, and this script returns the highest.
# shellcheck disable=SC2016,SC2086
${MPIRUN:-mpirun} -n "$ranks" sh -c '"$@"; echo "rank status $?"' sh \
  "$worldgen" batch "$@" --shard auto >"$results"
grep -v '^rank status ' "$results" || true
exit "$(sed -n 's/^rank status //p' "$results" | sort -n | tail -n 1)"
