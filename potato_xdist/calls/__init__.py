"""This package sees, prices, caches and paces model calls, at the HTTP client that the SDKs share.

One call passes through the modules in this order:

1. `clients` and `httpx_clients` have patched the HTTP libraries, so they see the request.
2. If `protocols` recognizes it as a model call, it becomes an `Exchange` (`exchange`).
3. `callers` says which test or fixture made it, and `judging` says whether it is a judge's.
4. If the `cache` has its answer, `replays` plays that. If not, it waits for `limits` to let it through, and is sent.
5. `prices` and `price_list` turn the answer into a `Call`, with tokens and a cost, which `watcher` records.
6. `steps` turns the texts of the request and the answer into a `Step`.

Nothing here imports pytest.
"""
