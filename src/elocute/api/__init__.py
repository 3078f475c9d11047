"""A module for each public function. A command calls its function."""
