"""The process that the user started. It describes the job, hands out the tests and gives the verdict."""
