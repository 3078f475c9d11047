"""The old home of these names."""

from elocute.data.audio.ffmpeg import piped_blocks  # noqa: F401
