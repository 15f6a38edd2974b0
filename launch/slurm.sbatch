#!/usr/bin/env bash
# From the checkout, with its environment active:
#   sbatch --nodes=2 --gpus-per-node=4 launch/slurm.sbatch RECIPE [KEY=VALUE ...]
# Ten minutes before the time limit the job saves and queues itself again, and then goes on from there.
#SBATCH --job-name=mcreason
#SBATCH --ntasks-per-node=1
#SBATCH --cpus-per-task=8
#SBATCH --time=04:00:00
#SBATCH --signal=B:USR1@600
#SBATCH --requeue
#SBATCH --open-mode=append
set -uo pipefail

# Slurm runs a copy of this file, so the scripts beside it must be found another way.
script=${MCREASON_LAUNCH:-$SLURM_SUBMIT_DIR/launch}/multi_node.sh
MAIN_ADDRESS=$(scontrol show hostnames "$SLURM_JOB_NODELIST" | head -n 1)
export MAIN_ADDRESS NODES=$SLURM_JOB_NUM_NODES MAIN_PORT=${MAIN_PORT:-$((20000 + SLURM_JOB_ID % 10000))}

warned=false
trap 'warned=true; scancel --signal=TERM "$SLURM_JOB_ID"' USR1
# shellcheck disable=SC2016  # each node expands its own number
srun bash -c 'NODE_RANK=$SLURM_NODEID exec bash "$@"' node "$script" "$@" &
wait $!
status=$?
if $warned; then
  wait
  exec scontrol requeue "$SLURM_JOB_ID"
fi
exit $status
