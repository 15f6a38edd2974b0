#!/usr/bin/env bash
# Train on all GPUs of this machine: launch/one_node.sh RECIPE [KEY=VALUE ...]
# Optional: PROCESSES, BACKEND (zero2, zero2-offload or ddp), MAIN_PORT.
NODES=1 NODE_RANK=0 MAIN_ADDRESS=127.0.0.1 exec bash "$(dirname "$0")/multi_node.sh" "$@"
