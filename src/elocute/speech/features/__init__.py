"""Feature extractors: samples -> frames of features."""
