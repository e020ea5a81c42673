"""Tells redaction of the secrets that a run was configured with."""

from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

import pytest

from potato_xdist.plugin.compat import pytest_compat
from potato_xdist.secrets.known import note_secrets


def note_secrets_of(config: pytest.Config, code: Iterable[Path]) -> None:
    folders = {config.invocation_params.dir, *(path.parent for path in code)}
    note_secrets(config.rootpath, folders, [*ini_values(config).items(), *vars(config.option).items()])


def ini_values(config: pytest.Config) -> dict[str, object]:
    values = {}
    for name in pytest_compat.declared_ini_keys(config):
        with suppress(TypeError, ValueError, pytest.UsageError):  # its owner will say what is wrong
            values[name] = config.getini(name)
    return values
