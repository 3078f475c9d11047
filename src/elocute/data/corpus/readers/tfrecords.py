"""The old home of these names."""

from elocute.data.corpus.readers.shards import TfrecordReader  # noqa: F401
