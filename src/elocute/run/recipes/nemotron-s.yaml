# Nemotron's streaming transducer at a size for any phone, for a hundred hours or more.
extends: nemotron-m
data:
  batch_seconds: 800
tokenizer:
  vocab_size: 513
model:
  encoder: {subsampling_channels: 128, blocks: 12, width: 256, heads: 4}
  head:
    predictor: {width: 320}
    joiner: {width: 320}
