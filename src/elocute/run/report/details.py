"""The old home of these names."""

from elocute.run.report.tables import format_details  # noqa: F401
