"""The old home of these names."""

from elocute.data.corpus.index.building import remembered, shared_through  # noqa: F401
