"""Results for people: a page about some runs, which has no script and loads nothing; and text."""
