"""Measures each speed target against its floor or peer, and prints the ratios."""

import argparse
import os
import platform
import tempfile
from pathlib import Path

import calibration
import calibration_of_groups
import calibration_of_sizes
import calls
import explaining
import overhead
import scale
import steps
import stopping
import terminal
import waiting
import whose_change

BENCHMARKS = {
    function.__name__: function
    for function in (
        overhead.recording,
        overhead.recording_of_peers,
        overhead.idle,
        overhead.adopting,
        overhead.first_run,
        overhead.edit_distance,
        overhead.collection,
        terminal.live_line,
        waiting.langchain,
        waiting.bare_script,
        waiting.long_waits,
        waiting.sleeping,
        waiting.threads,
        waiting.workers,
        waiting.parts,
        calls.watching,
        calls.cached,
        calls.warm_run,
        calls.large_cache,
        calls.rate_limit,
        calls.refusals,
        steps.watching_steps,
        steps.conversation,
        steps.merge_of_steps,
        steps.page_of_steps,
        scale.merge,
        scale.merge_with_baseline,
        scale.variants,
        scale.subcases,
        scale.compare,
        scale.listing,
        scale.page,
        explaining.slices,
        explaining.history,
        explaining.explaining,
        whose_change.whose_change,
        calibration.calibration,
        calibration_of_sizes.false_alarms,
        calibration_of_sizes.real_drops,
        calibration_of_groups.groups,
        calibration_of_groups.predictions,
        stopping.wrong_stops,
        stopping.savings,
    )
}


def main():
    parser = argparse.ArgumentParser(prog="benchmarks/run", description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"default: all of {', '.join(BENCHMARKS)}")
    parser.add_argument("--seeds", type=int, default=3, help="how many inputs each benchmark makes (default: 3)")
    arguments = parser.parse_args()
    if unknown := set(arguments.names) - BENCHMARKS.keys():
        parser.error(f"no benchmark {', '.join(unknown)}")
    print(f"Python {platform.python_version()}, {os.cpu_count()} cores, {platform.machine()}")
    for name in arguments.names or BENCHMARKS:
        print(f"\n{name}: {BENCHMARKS[name].__doc__}", flush=True)
        for seed in range(
            1 if BENCHMARKS[name].__module__.startswith(("calibration", "stopping")) else arguments.seeds
        ):
            with tempfile.TemporaryDirectory() as folder:
                Path(folder, "pytest.ini").write_text("[pytest]\n")
                for line in BENCHMARKS[name](Path(folder), seed):
                    print(f"  seed {seed}  {line}", flush=True)


if __name__ == "__main__":
    main()
