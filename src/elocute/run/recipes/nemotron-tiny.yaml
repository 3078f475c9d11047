# Nemotron's streaming encoder with a CTC head, for up to a few hours of speech on a laptop's CPU.
data:
  batch_size: 8
  buckets: 16
  cache: true
features:
  kind: nemotron
  mel_bins: 40
augment:
  frequency_width: 5
  speeds: [0.85, 0.92, 1.0, 1.08, 1.15]
tokenizer:
  kind: bpe
  vocab_size: 256
model:
  encoder:
    kind: nemotron
    normalize: none
    subsampling_channels: 48
    blocks: 3
    width: 96
    heads: 4
    expansion: 2
    kernel_size: 5
    left_frames: 28
  # On so little speech, a transducer that may write several tokens at a frame drops many words.
  head: {kind: ctc}
decode:
  segment_seconds: 8
optim:
  name: muon
  lr: 4e-3
  weight_decay: 0.1
  # Its inputs are not normalised, so its weights are small.
  lr_factors: [[encoder.subsampling.first.weight, 0.2]]
train:
  epochs: 56
  log_every: 100
  eval_every: 1000
  ema_decay: 0.998
checkpoint:
  every_seconds: 60
