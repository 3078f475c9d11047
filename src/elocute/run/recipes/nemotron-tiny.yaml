# A small streaming Nemotron, for up to a few hours of speech on a laptop's CPU.
extends: fastconformer-tiny
features:
  kind: nemotron
model:
  encoder: {kind: nemotron, left_frames: 28}
  head:
    kind: transducer
    max_symbols_per_frame: 10
optim:
  # Its inputs are not normalised, so its weights are small.
  lr_factors: [[encoder.subsampling.first.weight, 0.2]]
train:
  epochs: 56
