"""Keeps secrets out of everything that is written.

`in_errors` and `in_values` do the redacting. They find a secret by its value (`known`), by its look (`shapes`), or by
the name that stands before it (`labels`). Every rule about names is in `names`.

Every pattern takes linear time: it consumes what it scans, or its repeats are bounded.
"""
