# DDP, on GPUs or CPUs. Precision, clipping and accumulation come from the recipe.
compute_environment: LOCAL_MACHINE
distributed_type: MULTI_GPU
num_machines: 1
num_processes: 1
rdzv_backend: static
same_network: true
