# A recogniser for up to a few hours of speech, which trains on a laptop's CPU.
data:
  batch_size: 8
  buckets: 16
  cache: true
augment:
  frequency_masks: 2
  frequency_width: 8
  time_masks: 6
  time_fraction: 0.05
tokenizer:
  kind: bpe
  vocab_size: 256
model:
  dropout: 0.1
  encoder:
    subsampling_channels: 16
    blocks: 3
    width: 96
    heads: 4
    expansion: 2
    kernel_size: 9
  head:
    predictor: {width: 64, context: 1, history_dropout: 0.3}
    joiner: {width: 96}
    loss: {topology: one_per_frame}
  aux_heads:
    ctc: {weight: 1.0}
decode:
  segment_seconds: 8
optim:
  name: muon
  lr: 4e-3
  weight_decay: 0.1
train:
  epochs: 25
  log_every: 100
  eval_every: 1000
  ema_decay: 0.998
checkpoint:
  every_seconds: 60
