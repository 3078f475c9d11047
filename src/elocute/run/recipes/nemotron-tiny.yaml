# Nemotron's streaming encoder with a CTC head, for up to a few hours of speech on a laptop's CPU.
extends: fastconformer-tiny
features:
  kind: nemotron
tokenizer:
  vocab_size: 256
model:
  encoder: {kind: nemotron, left_frames: 28}
  # On so little speech, a transducer that may write several tokens at a frame drops many words.
  head: {kind: ctc}
  aux_heads:
    ctc: null
optim:
  # Its inputs are not normalised, so its weights are small.
  lr_factors: [[encoder.subsampling.first.weight, 0.2]]
train:
  epochs: 56
