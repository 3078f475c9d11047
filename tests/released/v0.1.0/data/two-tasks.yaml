extends: conformer-tiny
data:
  train: train.jsonl
  valid: valid.jsonl
  batch_size: 4
tasks:
  pieces:
    weight: 2
  letters:
    tokenizer:
      kind: characters
    loss:
      topology: standard
multitask:
  share:
  - encoder
