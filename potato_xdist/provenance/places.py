"""Which places outside the checkout may hold a project's inputs, and what shards call a file."""

import os
from pathlib import Path

from potato_xdist.secrets.names import is_secret_name
from potato_xdist.util.portable import relative_path

_OF_THE_SYSTEM = tuple(
    f"/{name}/" for name in ("proc", "sys", "dev", "etc", "run", "bin", "lib", "usr/share", "usr/lib")
)
_SHARED_BY_ALL = ("/tmp", "/var", "/var/tmp", "/var/log", "/usr", "/opt", "/srv", "/mnt", "/media", "/home")
_OF_LOGINS = frozenset({".ssh", ".aws", ".azure", ".kube", ".docker", "gcloud", ".netrc", ".pgpass"})


def is_of_the_system(path: str) -> bool:
    return (path + "/").startswith(_OF_THE_SYSTEM)


class Places:
    def __init__(self, root: Path) -> None:
        """`root` is pytest's rootdir."""
        self.root = root
        self.checkout = next((each for each in (root, *root.parents) if (each / ".git").exists()), root)
        self._home = Path(os.path.expanduser("~"))
        # To call tempfile.gettempdir() would fix its answer before conftest.py could set TMPDIR.
        self._temporary = Path(next(filter(None, map(os.environ.get, ("TMPDIR", "TEMP", "TMP"))), "/tmp"))

    def name(self, path: str) -> str:
        """A name that finds the file again from a checkout in another folder, and doesn't tell who the user is.

        From /builds/7/bot, a file beside the checkout is ../data/kb.json. Others are ~/kb.json and /data/kb.json.
        """
        name = relative_path(path, self.root)
        if not name.startswith("../") or Path(path).is_relative_to(self.checkout):
            return name
        shared = Path(os.path.commonpath([path, self.checkout]))
        if Path(path).is_relative_to(self._home) and shared in self._home.parents:
            return "~/" + relative_path(path, self._home)
        return Path(path).as_posix() if shared == shared.parent else name

    def path(self, name: str) -> str:
        return os.path.normpath(self._home / name[2:] if name.startswith("~/") else self.root / name)

    def may_be_input(self, path: str) -> bool:
        """It is not the system's, not a folder that everything lies in, and not a place for secrets."""
        if Path(path).is_relative_to(self.checkout):
            return Path(path) not in (self.root, *self.root.parents)
        too_wide = {*self.checkout.parents, self._home, self._temporary, *map(Path, _SHARED_BY_ALL)}
        if is_of_the_system(path) or Path(path) in too_wide:
            return False
        return not any(piece in _OF_LOGINS or is_secret_name(piece) for piece in self.name(path).split("/"))

    def is_scratch(self, path: str) -> bool:
        """It lies in the temporary folder, and not together with a checkout that is there too."""
        if not Path(path).is_relative_to(self._temporary):
            return False
        top = self._temporary.joinpath(*Path(path).relative_to(self._temporary).parts[:1])
        return not self.checkout.is_relative_to(top)
