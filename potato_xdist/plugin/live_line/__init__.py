"""The line that shows how far a long job has got."""
