#!/usr/bin/env bash
# Train on one GPU: launch/one_gpu.sh RECIPE [KEY=VALUE ...]
# BACKEND=zero2-offload keeps the optimizer in the CPU's memory.
# This goes through torchrun, as Accelerate's own one-process launcher kills a save 5 seconds after a signal.
PROCESSES=1 BACKEND=${BACKEND:-ddp} exec bash "$(dirname "$0")/one_node.sh" "$@"
