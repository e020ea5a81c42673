"""pytest's `record_property`, which appends to a test's `user_properties`."""

from collections.abc import Callable, Iterable

from potato_xdist.api.attempt import Attempt
from potato_xdist.plugin.adapters.intake import Intake

_Property = tuple[str, object]


class Properties(list[_Property]):
    """Takes each number as it is recorded, so that it survives a kill."""

    def __init__(self, earlier: Iterable[_Property], attempt: Callable[[], Attempt | None]) -> None:
        super().__init__(earlier)
        self._attempt = attempt

    def append(self, recorded: _Property) -> None:
        super().append(recorded)
        if attempt := self._attempt():
            Intake(attempt).score(*recorded[:2])
