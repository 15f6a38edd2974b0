# The default for the dagatn head. The paper's rate of 5e-5 is five to ten times that of related work.
train.lr: {low: 5e-6, high: 5e-5, log: true}
train.warmup_ratio: [0, 0.1, 0.2]
train.global_batch_size: [8, 16]
model.dropout: [0.05, 0.1, 0.2]
model.dagatn.steps: [1, 2]
