"""The old home of these names."""

from elocute.data.corpus.readers.folders import SplitsReader  # noqa: F401
