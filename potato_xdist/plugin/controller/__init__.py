"""This package is the controller: the process that the user started.

It describes the job, hands out the tests and gives the verdict. `plugin` has the hooks, and calls on the rest in this
order: `preparation` before the tests are picked, `job` once they are, `monitor` as they run, and `finish` at the end.
"""
