"""Turns a case's model calls into its steps.

A protocol's reader (in `openai`, `anthropic` or `google`) writes a request, and then its answer, into a `Transcript`,
which is in no provider's terms. The case's `Conversations` finds the step that the call continues, and keeps only
what is new.
"""
