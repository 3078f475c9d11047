"""The old home of these names."""

from elocute.data.corpus.readers.lhotse import SharReader  # noqa: F401
