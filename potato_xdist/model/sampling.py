"""The seeded order of a run that may stop early."""

from collections.abc import Sequence
from dataclasses import dataclass

from potato_xdist.model.codec import digest


@dataclass
class Sampling:
    seed: str
    whole: Sequence[str] = ()  # the eval tests that run first, and aren't sampled

    def place(self, input_id: str, case: str) -> tuple[str, str]:
        """To sort by. The variants of one input stay together."""
        return digest(f"{self.seed} {input_id}"), case
