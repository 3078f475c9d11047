# A small streaming Nemotron, for up to a few hours of speech on a laptop's CPU.
extends: fastconformer-tiny
features:
  kind: nemotron
tokenizer:
  vocab_size: 256
model:
  encoder: {kind: nemotron, left_frames: 28}
  head:
    kind: transducer
    max_symbols_per_frame: 10
    # More context would memorise so few texts. With its history often hidden, the joiner could not
    # tell that it has just written a token, and would drop words.
    predictor: {kind: stateless, context: 1, width: 192, history_dropout: 0.1}
    joiner: {width: 256}
optim:
  # Its inputs are not normalised, so its weights are small.
  lr_factors: [[encoder.subsampling.first.weight, 0.2]]
train:
  epochs: 56
