# Every stage of CEGI, on small models and generated questions and facts. It needs no data file and no GPU.
model:
  backbone: cross-encoder/nli-deberta-v3-xsmall
  head: cegi
  max_length: 256
data:
  train: everyday:train
  dev: everyday:dev
  train_limit: 400
evidence:
  sources: [textual, factual]
  textual:
    learn_prompt: false
    model: {backbone: distilbert/distilgpt2}
    data: {sentences: "everyday:triples", dev_limit: 64}
    pretrain: {global_batch_size: 16, max_steps: 15}
    train: {global_batch_size: 8, max_steps: 25}
  factual:
    model: {backbone: distilbert/distilgpt2}
    data: {train: "everyday:triples", dev: "everyday:triples-dev"}
    train: {global_batch_size: 16, max_steps: 20, lr: 1e-4}
    scorer: {global_batch_size: 80, max_steps: 100}
    filters: {max_facts: 3, completions: 2}
train:
  global_batch_size: 8
  epochs: 1
  lr: 5e-5
