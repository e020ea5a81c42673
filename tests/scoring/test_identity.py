"""Changed inputs are found without reading the cases that are as they were."""

import orjson
import pytest
from msgspec import Raw
from runs import Cases, case

from potato_xdist.scoring.baseline import compare_inputs


class WatchedCases(Cases):
    """It notes each case that is read."""

    def __init__(self, inputs, trials=1):
        self.read = set()
        results = []
        for name, value in inputs.items():
            for trial in range(trials):
                results.append(case(f"f[{name}]", {"correct": True}, trial=trial))
                results[-1].inputs = Raw(orjson.dumps(value))
        super().__init__(results)

    def results(self, only=None):
        for each in super().results(only):
            self.read.add(each.id)
            yield each


@pytest.mark.parametrize(("before", "after"), [(1, 1), (5, 1), (1, 3)])
def test_no_case_is_read_if_only_the_number_of_trials_differs(before, after):
    run, baseline = (WatchedCases({"a": "2 + 2", "b": "3 + 3"}, trials) for trials in (after, before))
    assert compare_inputs(run, baseline) == ([], {}, 0)
    assert run.read == baseline.read == set()


def test_only_the_changed_case_is_read():
    run, baseline = WatchedCases({"a": "2 + 2", "b": "4 + 4"}), WatchedCases({"a": "2 + 2", "b": "3 + 3"})
    assert compare_inputs(run, baseline).changed == ["t.py::f[b]"]
    assert run.read == baseline.read == {"t.py::f[b]"}


def test_inputs_that_swapped_their_ids_have_moved():
    run, baseline = WatchedCases({"a": "3 + 3", "b": "2 + 2"}), WatchedCases({"a": "2 + 2", "b": "3 + 3"})
    assert compare_inputs(run, baseline).moved == {"t.py::f[a]": "t.py::f[b]", "t.py::f[b]": "t.py::f[a]"}


def test_fields_in_another_order_are_no_change():
    run, baseline = WatchedCases({"a": {"x": 1, "y": 2}}), WatchedCases({"a": {"y": 2, "x": 1}})
    assert compare_inputs(run, baseline) == ([], {}, 0)
