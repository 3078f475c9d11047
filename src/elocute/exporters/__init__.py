"""A model -> files for another runtime, which are run there before they are handed over.

An exporter reports `Findings`, and only `export` decides whether a model that is much worse is
written. whisper.cpp and sherpa-onnx run in processes of their own, since they abort on a bad model.
"""
