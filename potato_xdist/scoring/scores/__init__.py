"""The scores that a run has, and those that it lacks."""
