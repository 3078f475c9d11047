# NeMo's hybrid of TDT and CTC, as in Parakeet, for a thousand hours of speech or more.
data:
  batch_seconds: 1600
features:
  kind: nemo
tokenizer:
  kind: bpe
  vocab_size: 1025
model:
  encoder: {kind: fastconformer, normalize: none}
  head:
    kind: tdt
    predictor: {kind: lstm, width: 640}
    joiner: {width: 640}
  aux_heads:
    ctc: {weight: 0.3}
optim:
  lr: 1e-3
train:
  epochs: 100
  ema_decay: 0.999
