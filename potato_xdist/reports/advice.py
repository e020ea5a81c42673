"""How to make a run the baseline, in words."""

from potato_xdist.config import commands
from potato_xdist.config.settings import Settings
from potato_xdist.store.record import Record


def way_to_accept(run: str, baseline: Record, settings: Settings, is_sample: bool, only_new: bool) -> str:
    """`run` is what a command calls the judged run."""
    if settings.gate.baseline != "latest" and not baseline.is_baseline_file:
        advice = "choose a newer baseline."
    elif settings.dataset:
        advice = f"accept this run: {commands.accept(run, settings, only_new)}"
    else:
        advice = commands.way_to_a_baseline(baseline.dataset, baseline.suite, settings, only_new)
    if is_sample:
        return f"finish the run with --potato-resume and without --potato-early-stop, then {advice}"
    return advice
