"""The manual's examples print what the pages show, and the reference has enough of them."""

import itertools
from contextlib import ExitStack

import pytest
from harness import REPOSITORY, Project
from pages import Reader, count_examples, matches, sections_without_an_example, words_of_prose

REFERENCE = sorted(REPOSITORY.glob("docs/reference/*.md"))
PAGES = [REPOSITORY / "README.md", *sorted(REPOSITORY.glob("docs/guide/*.md")), *REFERENCE]
MOST_WORDS_TO_AN_EXAMPLE = 120


def name_of(page):
    return page.stem


@pytest.fixture
def reader(tmp_path):
    numbers = itertools.count()
    with ExitStack() as exit_stack:
        yield Reader(lambda: Project(tmp_path / str(next(numbers)) / "project"), exit_stack)


@pytest.mark.parametrize("page", PAGES, ids=name_of)
def test_the_examples_print_what_the_page_shows(page, reader):
    reader.follow(page.read_text(encoding="utf-8"))
    print(*reader.transcript, sep="\n")  # for whoever writes the page, with -s
    if reader.faults:
        pytest.fail("\n\n".join(reader.faults), pytrace=False)


@pytest.mark.parametrize("page", REFERENCE, ids=name_of)
def test_a_page_of_the_reference_teaches_by_example(page):
    text = page.read_text(encoding="utf-8")
    assert sections_without_an_example(text) == []
    assert words_of_prose(text) <= MOST_WORDS_TO_AN_EXAMPLE * count_examples(text)


@pytest.mark.parametrize(
    ("shown", "is_right"),
    [
        ("one\nmean 0.500 in 1.2s\nthree", True),
        ("...\nmean 0.500 in 9.9s\n...", True),
        ("one\nmean ...\nthree", True),
        ("...\nmean 0.600 in 1.2s\n...", False),
        ("one\nthree", False),
        ("...\nthree\none\n...", False),
        ("one\n...\nthree\nfour", False),
    ],
)
def test_only_dots_and_times_may_differ_from_the_real_output(shown, is_right):
    assert matches(shown.splitlines(), ["one", "mean 0.500 in 0.31s", "", "three"]) == is_right


@pytest.mark.parametrize(
    ("page", "fault"),
    [
        ("```console\n$ echo one\ntwo\n```", "other output"),
        ("```console\n$ false\n$ echo $?\n0\n```", "other output"),
        ("```console\n$ echo one\n...\n```", "shows no output"),
        ("```sh\nfalse\n```", "exit code 1"),
        ("```pycon\n>>> 1 + 1\n3\n```", "Expected"),
        ("```text\nverdict: PASSED\n```", "no file and no command"),
    ],
)
def test_a_wrong_example_is_noticed(reader, page, fault):
    reader.follow(page)
    [found] = reader.faults
    assert fault in found
