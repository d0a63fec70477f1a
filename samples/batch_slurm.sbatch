#!/bin/sh
# Shares a jobs file among Slurm tasks, the elements of an array, or both. From the checkout:
#
#   sbatch --ntasks=4 --gpus-per-task=1 samples/batch_slurm.sbatch JOBS.yaml [options]
#   sbatch --array=0-15 --gpus=1        samples/batch_slurm.sbatch JOBS.yaml [options]
#
# WORLDGEN is the program (default: build/worldgen). All nodes must see the same files.
# After a time limit or a requeue, the same command does only what is missing.
#
#SBATCH --job-name=worldgen
#SBATCH --cpus-per-task=4
#SBATCH --time=01:00:00
#SBATCH --requeue
set -eu

if [ $# -lt 1 ]; then
  echo "usage: sbatch [options] samples/batch_slurm.sbatch JOBS.yaml [options]" >&2
  exit 2
fi

# Some versions of srun do not inherit the count of cores. One task's failed job stops no other.
exec srun --cpus-per-task="${SLURM_CPUS_PER_TASK:-1}" --kill-on-bad-exit=0 --wait=0 \
  "${WORLDGEN:-build/worldgen}" batch "$@" --shard auto
