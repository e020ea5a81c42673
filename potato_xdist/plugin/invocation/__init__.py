"""How pytest was started: our options, the environment, and the secrets in them."""
