"""The figures that reports show. None of them changes a verdict."""
