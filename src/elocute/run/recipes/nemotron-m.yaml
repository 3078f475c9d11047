# Nemotron's streaming transducer at a size for a recent phone, for a thousand hours or more.
data:
  batch_seconds: 1600
features:
  kind: nemotron
tokenizer:
  kind: bpe
  vocab_size: 1025
model:
  encoder: {kind: nemotron, normalize: none}
  head:
    kind: transducer
    max_symbols_per_frame: 10
    predictor: {kind: lstm, width: 640}
    joiner: {width: 640}
  aux_heads:
    ctc: {weight: 0.3}
optim:
  lr: 1e-3
train:
  epochs: 100
  ema_decay: 0.999
