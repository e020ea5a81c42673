"""Append-only JSONL files that carry a run from its processes to its verdict. docs/formats.md describes them."""
