"""The refusals for a plugin that runs tests in its own way, as pytest-asyncio-concurrent does."""

import pytest

from potato_xdist.util.text import listing

_KNOWN_LOOPS = ("_pytest", "xdist", "__channelexec__", "potato_xdist", "pytest_cov")  # the third is xdist's worker


def interleaves_cases(item: pytest.Item) -> str:
    """For a test that began before the one before it had ended."""
    return (
        f"{_plugins_with_a_loop(item.config)} began {item.nodeid} while another test was running, so their scores "
        "and model calls can't be told apart. Run the eval cases without it, and overlap them with "
        "--potato-concurrency=N."
    )


def takes_tests_away(config: pytest.Config) -> str:
    """For a worker whose list of tests has changed since it was collected."""
    return (
        f"{_plugins_with_a_loop(config)} takes tests out of pytest's loop to run them itself, so they can't be shared "
        "among workers. Run the tests without it, or without workers."
    )


def _plugins_with_a_loop(config: pytest.Config) -> str:
    """Name the plugins that have a hand in how pytest goes through its tests."""
    hooks = config.hook.pytest_runtestloop.get_hookimpls()
    packages = {each.function.__module__.partition(".")[0] for each in hooks}.difference(_KNOWN_LOOPS)
    return f"a plugin ({listing(sorted(packages))})" if packages else "a plugin"
