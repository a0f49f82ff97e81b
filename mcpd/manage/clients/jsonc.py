"""Reads JSON with comments and trailing commas, and changes one key while all else stays."""

import contextlib
import json
import re
from collections.abc import Sequence
from typing import Any

import tree_sitter_json
from tree_sitter import Language, Node, Parser, Query, QueryCursor

_JSON = Language(tree_sitter_json.language())
_EXTRAS = Query(_JSON, '(comment) @comment "," @comma')
_CLOSES = re.compile(rb"\s*[]}]")
_COMMA = re.compile(rb"\s*,")

Edit = tuple[int, int, bytes]  # start, end, and what goes between


def parse(text: str) -> Any:
    """Raises json.JSONDecodeError."""
    with contextlib.suppress(json.JSONDecodeError):  # the files that grow to megabytes are strict
        return json.loads(text)
    return json.loads(_Source(text).strict.decode().rstrip() or "{}")


def assign(text: str, path: Sequence[str], value: object) -> str:
    """Set the key at `path`, or with None, remove it. Comments inside the old value stay."""
    source = _Source(text)
    containing = Parser(_JSON).parse(source.strict).root_node.named_children[0]
    for depth, key in enumerate(path):
        pairs = [pair for pair in containing.named_children if _key(pair) == key]
        if not pairs:
            if value is None:
                return text
            for inner in reversed(path[depth + 1 :]):
                value = {inner: value}
            return source.edited(source.append(containing, key, value))
        containing = pairs[-1].named_children[1]  # of two equal keys, the last counts
    if value is not None:
        return source.edited(source.replace(pairs[-1], value))
    text = source.edited(source.remove(pairs[-1]))
    return assign(text, path, None) if pairs[1:] else text


def _key(pair: Node) -> object:
    return json.loads(pair.named_children[0].text or b"")


class _Source:
    """A text, and two copies with the same offsets: without comments, and as strict JSON."""

    def __init__(self, text: str) -> None:
        self._text = text.encode()
        found = QueryCursor(_EXTRAS).captures(Parser(_JSON).parse(self._text).root_node)
        self._comments = sorted(node.byte_range for node in found.get("comment", ()))
        blanked = bytearray(self._text)
        for start, end in self._comments:
            blanked[start:end] = re.sub(rb"[^\n]", b" ", self._text[start:end])
        self._code = bytes(blanked)
        for comma in found.get("comma", ()):
            if not comma.is_missing and _CLOSES.match(self._code, comma.end_byte):
                blanked[comma.start_byte] = ord(" ")
        self.strict = bytes(blanked)

    def edited(self, edits: list[Edit]) -> str:
        text = self._text
        for start, end, new in sorted(edits, reverse=True):
            text = text[:start] + new + text[end:]
        return text.decode()

    def append(self, containing: Node, key: str, value: object) -> list[Edit]:
        last = containing.named_children[-1] if containing.named_children else None
        outer = self._indent_at(containing.start_byte)
        indent = self._indent_at(last.start_byte) if last else outer + self._step()
        is_inline = (
            last is not None and b"\n" not in self._code[containing.start_byte : last.start_byte]
        )
        pair = (
            _dump(key, None, b"")
            + b": "
            + _dump(value, None if is_inline else self._step(), indent)
        )
        end = len(self._text[: containing.end_byte - 1].rstrip())
        if is_inline and last:
            return [(last.end_byte, last.end_byte, b", " + pair)]
        closing = b"" if b"\n" in self._text[end : containing.end_byte] else b"\n" + outer
        if last is None or _COMMA.match(self._code, last.end_byte):
            return [(end, end, b"\n" + indent + pair + (b"," if last else b"") + closing)]
        between = self._text[last.end_byte : end]
        return [(last.end_byte, end, b"," + between + b"\n" + indent + pair + closing)]

    def replace(self, pair: Node, value: object) -> list[Edit]:
        old, indent = pair.named_children[1], self._indent_at(pair.start_byte)
        step = self._step() if b"\n" in self._text[old.start_byte : old.end_byte] else None
        kept = self._comments_within(old, indent)
        return [
            (pair.start_byte, pair.start_byte, kept),
            (*old.byte_range, _dump(value, step, indent)),
        ]

    def remove(self, pair: Node) -> list[Edit]:
        start, end = pair.byte_range
        edits: list[Edit] = []
        if comma := _COMMA.match(self._code, end):
            if self._text[end : comma.end()].strip() == b",":
                end = comma.end()
            else:
                edits.append((comma.end() - 1, comma.end(), b""))
        elif (before := pair.prev_sibling) and before.type == ",":
            edits.append((*before.byte_range, b""))
        kept = self._comments_within(pair, self._indent_at(start))
        line = self._text.rfind(b"\n", 0, start)
        rest = re.compile(rb"[ \t]*(?=\n)").match(self._text, end)
        if rest and not self._text[line + 1 : start].strip():
            return [*edits, (start if kept else line, rest.end(), kept.rstrip())]
        return [*edits, (start, end, kept)]

    def _comments_within(self, node: Node, indent: bytes) -> bytes:
        inside = (span for span in self._comments if node.start_byte <= span[0] < node.end_byte)
        return b"".join(self._text[start:end] + b"\n" + indent for start, end in inside)

    def _indent_at(self, offset: int) -> bytes:
        line = self._text[self._text.rfind(b"\n", 0, offset) + 1 : offset]
        return line[: len(line) - len(line.lstrip())]

    def _step(self) -> bytes:
        first = re.search(rb'^([ \t]+)"', self._text, re.MULTILINE)
        return first[1] if first else b"  "


def _dump(value: object, step: bytes | None, indent: bytes) -> bytes:
    text = json.dumps(value, indent=step.decode() if step else None, ensure_ascii=False)
    return text.encode(errors="backslashreplace").replace(b"\n", b"\n" + indent)
