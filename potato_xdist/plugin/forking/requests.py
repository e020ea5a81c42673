"""What the template is told, and what it hands on to a worker."""

from dataclasses import dataclass, field
from types import ModuleType


@dataclass
class StartWorker:
    """From the controller. The worker's stdin, stdout and stderr follow."""

    environment: dict[str, str]
    folder: str


@dataclass
class ImportLibrary:
    """From the first worker: a library that it is about to import, and the conditions that it does so under."""

    name: str
    environment: dict[str, str]
    path: list[str]
    rewrites_asserts: bool


@dataclass
class Preloaded:
    """What a forked worker inherits that an ordinary one would have made for itself."""

    modules: dict[str, ModuleType] = field(default_factory=dict)
    variables_read: dict[str, str | None] = field(default_factory=dict)
    variables_set: dict[str, str] = field(default_factory=dict)
    generators: list[object] = field(default_factory=list)  # of random numbers, with no fixed seed
