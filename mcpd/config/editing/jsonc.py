"""Reads JSON with comments and trailing commas, and changes one key while all else stays.

Comments and trailing commas are replaced by spaces, which gives strict JSON with the same byte
offsets. Keys are found in that copy, and the edits are applied to the original text.
"""

import contextlib
import json
import re
from collections.abc import Sequence
from typing import Any

import tree_sitter_json
from tree_sitter import Language, Node, Parser, Query, QueryCursor

from mcpd.config.toml import nested

_JSON = Language(tree_sitter_json.language())
_EXTRAS = Query(_JSON, '(comment) @comment "," @comma')
_CLOSING_BRACKET = re.compile(rb"\s*[]}]")
_COMMA = re.compile(rb"\s*,")
_END_OF_LINE = re.compile(rb"[ \t]*(?=\n)")

_Edit = tuple[int, int, bytes]  # The start and the end of a span, and the text that replaces it.


def parse(text: str) -> Any:
    """Raises json.JSONDecodeError."""
    with contextlib.suppress(json.JSONDecodeError):  # The files that grow to megabytes are strict.
        return json.loads(text)
    return json.loads(_JsonText(text).strict.decode().rstrip() or "{}")


def assign(text: str, path: Sequence[str], value: object) -> str:
    """Set the key at `path`, or remove it if `value` is None. Comments in the old value stay."""
    source = _JsonText(text)
    table = Parser(_JSON).parse(source.strict).root_node.named_children[0]
    for depth, key in enumerate(path):
        pairs = [pair for pair in table.named_children if _key(pair) == key]
        if not pairs and value is None:
            return text
        if not pairs:
            return source.edited(source.append(table, key, nested(path[depth + 1 :], value)))
        table = pairs[-1].named_children[1]  # Of two equal keys, the last one counts.
    if value is not None:
        return source.edited(source.replace(pairs[-1], value))
    text = source.edited(source.remove(pairs[-1]))
    if len(pairs) > 1:
        return assign(text, path, None)
    return text


def _key(pair: Node) -> object:
    return json.loads(pair.named_children[0].text or b"")


class _JsonText:
    """A text, and two copies with the same offsets: one without comments, and one strict."""

    def __init__(self, text: str) -> None:
        self._text = text.encode()
        found = QueryCursor(_EXTRAS).captures(Parser(_JSON).parse(self._text).root_node)
        self._comments = sorted(node.byte_range for node in found.get("comment", ()))
        blanked = bytearray(self._text)
        for start, end in self._comments:
            blanked[start:end] = re.sub(rb"[^\n]", b" ", self._text[start:end])
        self._code = bytes(blanked)
        for comma in found.get("comma", ()):
            if not comma.is_missing and _CLOSING_BRACKET.match(self._code, comma.end_byte):
                blanked[comma.start_byte] = ord(" ")
        self.strict = bytes(blanked)

    def edited(self, edits: list[_Edit]) -> str:
        text = self._text
        for start, end, new in sorted(edits, reverse=True):
            text = text[:start] + new + text[end:]
        return text.decode()

    def append(self, table: Node, key: str, value: object) -> list[_Edit]:
        """Add a pair at the end of the table, in the layout of the pair before it."""
        name = _dump(key) + b": "
        outer_indent = self._indent_at(table.start_byte)
        end = len(self._text[: table.end_byte - 1].rstrip())
        closing = b"" if b"\n" in self._text[end : table.end_byte] else b"\n" + outer_indent

        def new_line(indent: bytes) -> bytes:
            return b"\n" + indent + name + _dump(value, self._indent_step(), indent)

        if not table.named_children:
            return [(end, end, new_line(outer_indent + self._indent_step()) + closing)]
        last = table.named_children[-1]
        if b"\n" not in self._code[table.start_byte : last.start_byte]:
            return [(last.end_byte, last.end_byte, b", " + name + _dump(value))]
        line = new_line(self._indent_at(last.start_byte))
        if _COMMA.match(self._code, last.end_byte):
            return [(end, end, line + b"," + closing)]
        comments = self._text[last.end_byte : end]
        return [(last.end_byte, end, b"," + comments + line + closing)]

    def replace(self, pair: Node, value: object) -> list[_Edit]:
        old = pair.named_children[1]
        indent = self._indent_at(pair.start_byte)
        is_multiline = b"\n" in self._text[old.start_byte : old.end_byte]
        step = self._indent_step() if is_multiline else None
        return [
            (pair.start_byte, pair.start_byte, self._comments_within(old, indent)),
            (old.start_byte, old.end_byte, _dump(value, step, indent)),
        ]

    def remove(self, pair: Node) -> list[_Edit]:
        """Remove a pair and one comma. If the pair has whole lines to itself, those go too."""
        start, end = pair.byte_range
        edits: list[_Edit] = []
        comma_after = _COMMA.match(self._code, end)
        before = pair.prev_sibling
        if comma_after and self._text[end : comma_after.end()].strip() == b",":
            end = comma_after.end()
        elif comma_after:  # A comment lies between the pair and its comma.
            edits.append((comma_after.end() - 1, comma_after.end(), b""))
        elif before and before.type == ",":
            edits.append((before.start_byte, before.end_byte, b""))

        comments = self._comments_within(pair, self._indent_at(start))
        line_break = self._text.rfind(b"\n", 0, start)
        rest_of_line = _END_OF_LINE.match(self._text, end)
        if not rest_of_line or self._text[line_break + 1 : start].strip():
            edits.append((start, end, comments))
        elif comments:
            edits.append((start, rest_of_line.end(), comments.rstrip()))
        else:
            edits.append((line_break, rest_of_line.end(), b""))
        return edits

    def _comments_within(self, node: Node, indent: bytes) -> bytes:
        inside = (span for span in self._comments if node.start_byte <= span[0] < node.end_byte)
        return b"".join(self._text[start:end] + b"\n" + indent for start, end in inside)

    def _indent_at(self, offset: int) -> bytes:
        line = self._text[self._text.rfind(b"\n", 0, offset) + 1 : offset]
        return line[: len(line) - len(line.lstrip())]

    def _indent_step(self) -> bytes:
        first = re.search(rb'^([ \t]+)"', self._text, re.MULTILINE)
        return first[1] if first else b"  "


def _dump(value: object, step: bytes | None = None, indent: bytes = b"") -> bytes:
    """Without a `step`, the value is written on one line."""
    text = json.dumps(value, indent=step.decode() if step else None, ensure_ascii=False)
    return text.encode(errors="backslashreplace").replace(b"\n", b"\n" + indent)
