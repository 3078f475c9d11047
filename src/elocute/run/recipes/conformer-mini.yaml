# A recogniser for 3 to 50 hours of speech, which a CPU can still train.
data:
  batch_seconds: 60
  cache: true
augment:
  frequency_width: 10
  time_masks: 3
tokenizer:
  kind: bpe
  vocab_size: 128
model:
  encoder: {subsampling_channels: 24, blocks: 5, width: 128, expansion: 2, kernel_size: 15}
  head:
    predictor: {width: 128, history_dropout: 0.1}
    joiner: {width: 128}
    loss: {topology: one_per_frame}
  aux_heads:
    ctc: {weight: 0.5}
decode:
  segment_seconds: 8
optim:
  name: muon
  lr: 4e-3
  weight_decay: 0.1
train:
  epochs: 40
  log_every: 100
  eval_every: 2000
  ema_decay: 0.997
checkpoint:
  every_seconds: 120
