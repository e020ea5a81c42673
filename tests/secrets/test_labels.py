"""A label is looked for only near the stems of secrets' names, so each rule about names needs its stem."""

import re

import pytest

from potato_xdist.secrets import names
from potato_xdist.secrets.in_errors import without_secrets

VALUE = "Zq8vN3xL7pR2mK9w"
WORDS = sorted(set(re.findall(r"[a-z]+(?:_[a-z]+)?", names._SECRET_NAME.pattern)))
NAMES = [name for word in WORDS if names.is_secret_name(name := f"db_{word}")]


@pytest.mark.parametrize("name", NAMES)
def test_each_secret_name_is_found_in_a_long_text(name):
    words = "İ said hello " * 100
    assert without_secrets(f"{words}{name.upper()}={VALUE} {words}") == f"{words}{name.upper()}=<redacted> {words}"


def test_the_value_of_another_name_stays():
    assert without_secrets(f"order={VALUE}") == f"order={VALUE}"
