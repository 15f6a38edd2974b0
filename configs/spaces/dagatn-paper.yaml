# The grid of the DaGATN paper's section 4.2.
sampler: grid
train.lr: [5e-7, 5e-6, 3e-5, 4e-5, 5e-5]
train.seed: [3407, 42, 123]
model.dagatn.steps: [1, 2]
