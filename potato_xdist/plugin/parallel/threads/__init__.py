"""Lets eval cases wait side by side.

pytest still takes the tests one at a time. When it calls the first of a batch, the bodies of the whole batch
are queued on a pool. From then on, calling a test means waiting for its body and raising what that raised.
"""
