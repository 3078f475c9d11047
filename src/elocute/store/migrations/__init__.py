"""Brings what any release stored up to today's formats, in memory."""
