"""Audio -> transcripts: the transcriber, segmenting, streaming and subtitles.

An option is one field in `speech/search/options.py`, which gives the config key, the keyword and
the flag. The transcriber turns a request's options into a `ClipDecoder`, which never changes, so
threads share only the model and a cache of n-gram tables. A head only reports its doubts. The
`ClipDecoder` has the audio, so it applies the guards. A timed segment never spans two clips, so it
is final once its clip is decoded.
"""
