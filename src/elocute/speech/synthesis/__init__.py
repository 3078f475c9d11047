"""Making corpora from text, with synthetic speech.

The voices' random nodes are turned into inputs, so a clip depends only on its line, its voice and
the seed. The `piper-tts` package is under the GPL, so it is not imported. sherpa-onnx would not
avoid eSpeak NG: before 2.0 it has that library built in, and since then it needs the phonemes from
outside.
"""
