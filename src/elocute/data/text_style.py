"""The old home of these names."""

from elocute.data.normalizing import TextStyle  # noqa: F401
