"""A recogniser behind OpenAI's transcription API.

A request's thread reads and cuts its audio with the code that `transcribe` uses, and hands the
clips to one batcher thread. That takes a clip from each waiting request in turn. A batch that fails
is decoded again clip by clip.
"""
