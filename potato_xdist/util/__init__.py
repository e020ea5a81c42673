"""Small tools that know nothing of evals."""
