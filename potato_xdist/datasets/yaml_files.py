"""This module parses YAML safely. A value is a number, a bool or null only where it is plainly written as one.

PyYAML's own rules would read `no` as False, `007` as 7 and `12:30` as 750. Here they stay texts.
"""

import re
from typing import Any, ClassVar

import yaml

from potato_xdist.datasets.rows import check_size
from potato_xdist.errors import UsageError
from potato_xdist.model.codec import MAX_DEPTH

_TAG = "tag:yaml.org,2002:"
_NODE_SIZE = 32  # This is charged for each value, so that aliases of empty lists are bounded too.
_SafeLoader: Any = getattr(yaml, "CSafeLoader", yaml.SafeLoader)


class _YamlLoader(_SafeLoader):  # type: ignore[misc]
    """A `_YamlLoader` refuses a repeated key, and data that is too deep, or too large with its aliases expanded."""

    yaml_implicit_resolvers: ClassVar[dict[str, Any]] = {}  # The loop below the class fills in our own rules.

    def __init__(self, text: str) -> None:
        super().__init__(text)
        self.depth = self.size = 0
        self.has_anchors = "&" in text and "*" in text
        self.checked: set[yaml.Node] = set()

    # PyYAML calls these two around each node. Without a limit, its C parser would overflow the stack on deep nesting.
    def descend_resolver(self, parent: Any, index: Any) -> None:
        self.depth += 1
        if self.depth > MAX_DEPTH + 1:
            raise RecursionError

    def ascend_resolver(self) -> None:
        self.depth -= 1

    def construct_document(self, node: yaml.Node) -> Any:
        if self.has_anchors:
            self.size += _expanded_size_and_depth(node, {})[0]
            check_size(self.size, "with its aliases expanded, the file")
        return super().construct_document(node)

    def flatten_mapping(self, node: yaml.MappingNode) -> None:
        """Refuse a repeated key, before `<<` adds the keys that may be overridden."""
        if node not in self.checked:
            if self.has_anchors:
                self.checked.add(node)
            seen = set()
            for key, _ in node.value:
                if isinstance(key, yaml.ScalarNode) and key.tag != f"{_TAG}merge":
                    if key.value in seen:
                        raise UsageError(f"line {key.start_mark.line + 1} repeats the key {key.value!r}. Remove one.")
                    seen.add(key.value)
        super().flatten_mapping(node)


# Each rule has a type, the pattern of its values, and the characters that those can start with.
for _name, _pattern, _starts in [
    ("null", "~|null|Null|NULL|", ["~", "n", "N", ""]),
    ("bool", "true|True|TRUE|false|False|FALSE", "tTfF"),
    ("int", "0|-?[1-9][0-9]*", "-0123456789"),
    ("float", r"-?(0|[1-9][0-9]*)(\.[0-9]+([eE][-+]?[0-9]+)?|[eE][-+][0-9]+)|-?\.inf|\.nan", "-.0123456789"),
    ("merge", "<<", "<"),
]:
    _YamlLoader.add_implicit_resolver(_TAG + _name, re.compile(f"(?:{_pattern})$"), list(_starts))


def _expanded_size_and_depth(node: yaml.Node, known: dict[yaml.Node, tuple[int, int]]) -> tuple[int, int]:
    """Return a node's size and depth with each alias written out. `known` has those of the nodes seen so far.

    A node that holds itself ends in RecursionError.
    """
    if isinstance(node, yaml.ScalarNode):
        return _NODE_SIZE + len(node.value), 0
    if node not in known:
        members = node.value if isinstance(node, yaml.SequenceNode) else [half for pair in node.value for half in pair]
        measures = (_expanded_size_and_depth(member, known) for member in members)
        sizes, depths = zip((_NODE_SIZE, 0), *measures, strict=True)
        if max(depths) >= MAX_DEPTH:
            raise RecursionError
        known[node] = sum(sizes), max(depths) + 1
    return known[node]


def parse_yaml(text: str) -> list[Any]:
    """Return the documents of a YAML file, without the empty ones."""
    try:
        return [document for document in yaml.load_all(text, _YamlLoader) if document is not None]
    except RecursionError:
        raise UsageError(f"the data is nested over {MAX_DEPTH} deep. Flatten it.") from None
    except (yaml.YAMLError, ValueError, KeyError, AttributeError) as error:
        # PyYAML raises the last three for a value that doesn't suit its tag, such as `!!int x`.
        mark = getattr(error, "problem_mark", None)
        place = f"line {mark.line + 1}, column {mark.column + 1}" if mark else "the file"
        problem = getattr(error, "problem", None) or error
        raise UsageError(f"{place} is not plain YAML ({problem}). Fix it, or put the value in quotes.") from None
