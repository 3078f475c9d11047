"""The typed config: its schema, how it is loaded, and what may change when a run resumes."""
