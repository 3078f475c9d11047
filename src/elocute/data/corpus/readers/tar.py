"""The old home of these names."""

from elocute.data.corpus.readers.shards import TarReader  # noqa: F401
