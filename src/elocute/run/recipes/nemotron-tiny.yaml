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
    # An LSTM would memorise so few texts. Hiding the history instead leaves the joiner unable to
    # tell that it has just written a token, and then it drops words.
    predictor: {kind: stateless, context: 2, width: 192, history_dropout: 0}
    joiner: {width: 256}
optim:
  # Its inputs are not normalised, so its weights are small.
  lr_factors: [[encoder.subsampling.first.weight, 0.2]]
train:
  epochs: 56
