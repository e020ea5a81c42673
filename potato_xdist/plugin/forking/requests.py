"""What the first worker tells the template, and what it hands on to a worker."""

import sys
from dataclasses import dataclass, field
from ssl import SSLContext
from types import ModuleType

from potato_xdist.plugin.forking.warm_ups import TlsContext


@dataclass
class ImportLibrary:
    """A library that the first worker is about to import, and the conditions that it does so under."""

    name: str
    environment: dict[str, str]
    path: list[str]
    rewrites_asserts: bool


@dataclass
class Aliases:
    """The entries of `sys.modules` that aren't the module of that name, each with what it is."""

    found: dict[str, str]

    @classmethod
    def now(cls) -> "Aliases":
        found = {}
        for name, module in list(sys.modules.items()):
            is_module = issubclass(type(module), ModuleType)  # isinstance and getattr would wake a lazy one
            spec = object.__getattribute__(module, "__dict__").get("__spec__") if is_module else None
            if (real := getattr(spec, "name", type(module).__name__)) != name:
                found[name] = real
        return cls(found)


@dataclass
class Preloaded:
    """What a forked worker inherits that an ordinary one would have made for itself."""

    variables_read: dict[str, str | None] = field(default_factory=dict)
    variables_set: dict[str, str] = field(default_factory=dict)
    generators: list[object] = field(default_factory=list)  # of random numbers, with no fixed seed
    tls_contexts: list[tuple[TlsContext, SSLContext]] = field(default_factory=list)

    def take_tls_context(self, wanted: TlsContext) -> SSLContext | None:
        """Each is handed out once, as its owner may change it."""
        for index, (call, _) in enumerate(self.tls_contexts):
            if call == wanted:
                return self.tls_contexts.pop(index)[1]
        return None
