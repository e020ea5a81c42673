"""This package keeps secrets out of everything that is written.

A secret is found in one of three ways:

- by its value, because a variable, a .env file or an option holds it (`known`);
- by its shape, as with sk-... or a URL's password (`patterns`);
- by the label before it, as with api_key=... (`patterns`). All rules about what secrets are called are in `names`.

`in_errors` removes whatever may be a secret from errors, comments and steps. `in_values` removes only what plainly is
one from logged values and from names.

Every pattern takes linear time: it consumes what it scans, or its repeats are bounded.
"""
