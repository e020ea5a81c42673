"""This package finds the scores that a run has, and those that it lacks."""
