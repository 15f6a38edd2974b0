# The grid of the CEGI paper's A.1.
sampler: grid
train.global_batch_size: [8, 16, 24, 32]
train.lr: [5e-6, 1e-5, 2e-5]
train.warmup_ratio: [0, 0.1, 0.2, 0.5]
