"""The old home of these names."""

from elocute.io.writing import scratch_file, scratch_folder, sweep  # noqa: F401
