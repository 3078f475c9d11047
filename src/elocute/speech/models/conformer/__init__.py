"""The Conformer of elocute's own recipes."""
