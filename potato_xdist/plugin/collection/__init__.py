"""Which tests are eval cases, what each is called, and which of them this job runs."""
