# DeepSpeed ZeRO-2 with the optimizer on the CPU. Precision, clipping and accumulation come from the recipe.
compute_environment: LOCAL_MACHINE
distributed_type: DEEPSPEED
deepspeed_config:
  zero_stage: 2
  offload_optimizer_device: cpu
  deepspeed_multinode_launcher: standard  # the default, pdsh, needs ssh between the nodes
num_machines: 1
num_processes: 1
rdzv_backend: static
same_network: true
