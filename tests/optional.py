"""Libraries that only some tests need. Without one, those tests are skipped by its name, and the others still run."""

from importlib.util import find_spec

import pytest


def needs(*modules):
    """Give a mark that skips a test unless all these are installed."""
    missing = [name for name in modules if not find_spec(name)]
    return pytest.mark.skipif(bool(missing), reason=f"needs {', '.join(missing)}")


class Library:
    """Stands for a module at the top of a test file, and imports it when a test first uses it."""

    def __init__(self, name):
        self._name = name

    def __getattr__(self, attribute):
        __tracebackhide__ = True
        if attribute.startswith("_"):  # pytest asks for these as it collects
            raise AttributeError(attribute)
        return getattr(pytest.importorskip(self._name), attribute)
