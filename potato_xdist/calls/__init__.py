"""Sees, prices, caches and paces model calls, at the HTTP client that the SDKs share. Nothing here imports pytest."""
