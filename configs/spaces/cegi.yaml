# The default for the cegi head. No key here changes the evidence, so all trials share it.
train.lr: {low: 5e-6, high: 5e-5, log: true}
train.warmup_ratio: [0, 0.1, 0.2]
train.global_batch_size: [8, 16, 24, 32]
model.cegi.capsule_size: [8, 16, 32]
model.cegi.slots: [2, 4, 8]
