# The default for the plain head.
train.lr: {low: 5e-6, high: 5e-5, log: true}
train.warmup_ratio: [0, 0.1, 0.2]
train.global_batch_size: [8, 16, 24, 32]
model.dropout: [0.05, 0.1, 0.2]
