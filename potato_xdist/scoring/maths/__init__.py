"""Statistics on plain numbers and classes. Nothing here knows of a run."""
