"""A folder that git is not to see."""

from contextlib import suppress
from pathlib import Path


def make_private_folder(folder: Path) -> None:
    """It tells git to ignore it, as it is for prompts and outputs. A folder that is there already is the user's."""
    with suppress(OSError):  # whoever writes to it will say what is wrong
        folder.mkdir(parents=True)
        (folder / ".gitignore").write_text("# Made by potato-xdist.\n*\n")
