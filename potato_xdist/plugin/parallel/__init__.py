"""Runs eval cases side by side, within the limits on how many may be in flight.

In the controller, `engine` turns xdist on, `pool` adds workers, and `scheduler` hands them `units` of work.
In a worker, `hints` describes the tests to the scheduler, and `loop` runs the units.
`forking` makes workers start sooner, and `threads` lets one worker have several cases in flight.
"""
