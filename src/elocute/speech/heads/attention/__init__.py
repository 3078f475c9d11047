"""The attention head: a Transformer decoder, which may be Whisper's."""
