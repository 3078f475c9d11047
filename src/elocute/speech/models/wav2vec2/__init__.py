"""wav2vec2, HuBERT, WavLM, XLS-R and MMS, on the layers of `transformers`."""
