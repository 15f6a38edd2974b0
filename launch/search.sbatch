#!/usr/bin/env bash
# One worker of a search in each task of a job array. With the environment active, and a folder that all nodes share:
#   export MCREASON_STORAGE=postgresql://USER:PASSWORD@HOST/DATABASE
#   sbatch --array=1-8 launch/search.sbatch RECIPE [KEY=VALUE ...] --trials 64
# For trials on four GPUs each, give sbatch --gpus-per-node=4, and add --processes 4 --backend zero2.
# Ten minutes before the time limit a task saves its trial and queues itself again.
#SBATCH --job-name=mcreason-search
#SBATCH --nodes=1
#SBATCH --gpus-per-node=1
#SBATCH --cpus-per-task=8
#SBATCH --time=04:00:00
#SBATCH --signal=B:USR1@600
#SBATCH --requeue
#SBATCH --open-mode=append
set -uo pipefail
: "${MCREASON_STORAGE:?must be the URL of the PostgreSQL database that the workers share}"

mcreason search "$@" &
worker=$!
warned=false
trap 'warned=true; kill -TERM $worker' USR1
wait $worker
status=$?
if $warned; then
  wait
  exec scontrol requeue "$SLURM_JOB_ID"
fi
exit $status
