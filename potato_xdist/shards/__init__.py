"""This package writes and reads shards: the append-only JSONL files that carry a run to its verdict.

`files` has the format of one file. `entries` has the lines that the controller writes, and `journal` and `steps` have
those that a test process writes. To read a run back, `jobs` chooses the jobs that count, `index` reads their results,
and `merge` joins them into a `Run`. docs/formats.md describes the files.
"""
