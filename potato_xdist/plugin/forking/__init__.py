"""Starts xdist workers by forking them from a template: a process that has imported the suite's libraries.

The controller forks the template before any conftest.py loads. The first worker is forked from it at once, imports
everything as any worker would, and tells the template each library as it goes. Later workers find those imported.
The project's own code, conftest.py included, is never in the template: each worker imports it for itself.
"""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from potato_xdist.plugin.forking.child import Fork

this_fork: "Fork | None" = None  # in a forked worker, until its pytest session takes it
