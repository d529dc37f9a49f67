"""Bring a stack up for one piece of work, and delete its server whatever becomes of the work."""
