# The CEGI paper's Table 4: RoBERTa with generated evidence. It gives no values for this reader, so they are CosmosQA's.
model:
  backbone: FacebookAI/roberta-large
  head: plain
  max_length: 256
data:
  train: commonsenseqa:train
  dev: commonsenseqa:dev
evidence:
  sources: [textual, factual]
  textual:
    option_weight: 0.5
    model: {backbone: openai-community/gpt2, max_length: 40}
    data: {sentences: "omcs:train", explanations: "cos-e:train", dev_explanations: "cos-e:dev"}
    pretrain: {global_batch_size: 32, lr: 6.25e-5, max_steps: 100000, patience: 5}
    train: {global_batch_size: 32, lr: 6.25e-5, max_steps: 100000, patience: 5}
  factual:
    model: {backbone: openai-community/gpt2, max_length: 15}
    data: {train: "conceptnet100k:train", dev: "conceptnet100k:dev1"}
    train: {global_batch_size: 64, lr: 1e-5, max_steps: 100000, patience: 5}
train:
  global_batch_size: 24
  epochs: 5
  lr: 1e-5
  warmup_ratio: 0.1
