"""Keeps secrets out of everything that is written.

`in_errors`, `in_values` and `in_names` do the redacting. They find a secret by its value (`known`), by its look
(`shapes`), or by the name that stands before it (`labels`). Every rule about what secrets are called is in `names`.

Every pattern takes linear time: it consumes what it scans, or its repeats are bounded.
"""
