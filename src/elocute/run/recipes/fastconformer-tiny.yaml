# A small FastConformer with a TDT head, for up to a few hours of speech on a laptop's CPU.
extends: fastconformer
data:
  batch_size: 8
  buckets: 16
  cache: true
features:
  mel_bins: 40
augment:
  frequency_width: 5
  time_masks: 10
  speeds: [0.85, 0.92, 1.0, 1.08, 1.15]
tokenizer:
  vocab_size: 512
model:
  encoder: {subsampling_channels: 48, blocks: 3, width: 96, heads: 4, expansion: 2, kernel_size: 5}
  head:
    predictor: {width: 96, history_dropout: 0.7}
    joiner: {width: 96}
  aux_heads:
    ctc: {weight: 1.0}
decode:
  segment_seconds: 8
optim:
  name: muon
  lr: 4e-3
  weight_decay: 0.1
train:
  epochs: 40
  log_every: 100
  eval_every: 1000
  ema_decay: 0.998
checkpoint:
  every_seconds: 60
