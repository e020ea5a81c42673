"""Sees, prices, caches and paces model calls, at the HTTP client that the SDKs share. Nothing here imports pytest.

`clients` patches the HTTP libraries. A request that `protocols` can read becomes an `Exchange`, which tries the
`cache`, waits for its `Turn`, and has `prices` turn the answer into a `Call`. The process's `CallWatcher` records that
for the `Caller` that `Owners` names. The controller keeps the `Limits` (the `budget` and the `pace`) for all workers.
In `steps`, the texts of a case's call become a `Step`.
"""
