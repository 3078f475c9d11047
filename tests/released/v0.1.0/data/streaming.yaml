extends: conformer-streaming
data:
  train: train.jsonl
  valid: valid.jsonl
  batch_size: 4
tokenizer:
  kind: characters
model:
  encoder:
    chunk_frames: 4
    left_frames: 8
  predictor:
    kind: lstm
loss:
  topology: standard
decode:
  max_symbols_per_frame: 3
