"""Audio -> transcripts: the transcriber, segmenting, streaming and subtitles."""
