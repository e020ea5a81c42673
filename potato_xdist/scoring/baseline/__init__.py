"""A run beside its baseline: which cases pair, which are gone, and how their scores differ."""
