"""Which tests share the fixtures that outlive one test."""

from collections.abc import Hashable
from typing import Any

import pytest

from potato_xdist.plugin.collection import markers
from potato_xdist.plugin.compat import pytest_compat

_COLLECTORS: dict[str, Any] = {"class": pytest.Class, "module": pytest.Module, "package": pytest.Package}


def wide_fixtures(item: pytest.Item) -> Hashable:
    """Equal for two tests if pytest tears down no class, module, package or session fixture between them."""
    values = markers.parameters(item)
    wide = frozenset(
        (definition, scope_owner(item, definition.scope), id(values.get(name)))
        for name, definition in pytest_compat.fixture_definitions(item).items()
        if definition.scope != "function"
    )
    return wide, item.getparent(pytest.Package)  # whose __init__.py may have a setup_module


def scope_owner(item: pytest.Item, scope: str) -> Hashable:
    """The collector whose end tears down something of this scope, or None if the test's own end does."""
    if scope in ("session", "package"):
        return item.getparent(_COLLECTORS.get(scope, pytest.Session)) or item.session
    return item.getparent(_COLLECTORS[scope]) if scope in _COLLECTORS else None
