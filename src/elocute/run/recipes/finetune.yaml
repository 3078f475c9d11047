# Fine-tunes the recogniser that model.init names, with settings that it chooses to suit the data.
finetune: true
tokenizer:
  kind: bpe
  vocab_size: 256
optim:
  schedule: linear
  clip_norm: 1.0
checkpoint:
  keep_last: 1
  every_seconds: 300
