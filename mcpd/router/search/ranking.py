"""Ranks tools against a plain-language query, by the BM25 of SQLite's FTS5."""

import collections
import heapq
import itertools
import re
import sqlite3
import weakref
from collections.abc import Iterator, Mapping

from mcpd.protocol.messages import Fields, Json, get
from mcpd.router.names import unit_of

# Each part has its own table. FTS5 measures a row's length over all its columns, so in one table a
# long schema would lower the score of a matching name.
_WEIGHTS = {"name": 0.5, "description": 1.0, "arguments": 0.5, "unit": 0.5}
_MAX_TEXT = 4000  # This many characters of each part are indexed.
_MAX_NODES = 200  # This many nodes of a schema are indexed.

_WORD = re.compile(r"[^\W_]+")
_CAMEL_CASE_BOUNDARY = re.compile(r"(?<=[a-z])(?=[A-Z])")
# These words are rare in short descriptions, so BM25 would give them a high weight.
_FUNCTION_WORDS = frozenset(
    _WORD.findall(
        "a about an and any are as at be been but by can could did do does for from had has have"
        " he her his how i if in into is it its me my no not of on or our s she should so some t"
        " than that the their them then there these they this those to us was we were what when"
        " where which who why will with would you your"
    )
)
# Tools in general use these words for the same thing. None belongs to a single service.
_SYNONYMS = (
    "create add new make",
    "get read fetch retrieve show view",
    "update edit change modify",
    "delete remove erase",
    "search find look lookup",
    "run execute",
    "send post",
    "write save store",
    "go navigate visit",
    "directory folder",
    "image picture photo",
    "user member person people",
    "repository repo",
    "url link",
)
_SYNONYM_WEIGHT = 0.5


class Ranking:
    """Any thread may use a ranking, but only one at a time."""

    def __init__(self, tools: Mapping[str, Fields], units: Mapping[str, str]) -> None:
        """The keys of `tools` are merged names. `units` has each unit's description."""
        self._names = list(tools)
        self._database = sqlite3.connect(":memory:", check_same_thread=False)
        weakref.finalize(self, self._database.close)
        for part in _WEIGHTS:
            self._database.execute(
                f"create virtual table {part} using fts5(text, content='', tokenize=porter)"
            )
        # The synonyms are a table too, so that a word finds them by its stem.
        self._database.execute("create virtual table synonyms using fts5(text, tokenize=porter)")
        self._database.executemany("insert into synonyms values (?)", zip(_SYNONYMS))
        for row, (name, tool) in enumerate(tools.items()):
            for part, text in (_parts(name, tool) | {"unit": units[unit_of(name)]}).items():
                self._database.execute(
                    f"insert into {part} (rowid, text) values (?, ?)", (row, text[:_MAX_TEXT])
                )
        self._database.commit()

    def best(self, query: str, limit: int) -> list[str]:
        """Return names, the best match first. A tool gains from each further word it matches."""
        words = _distinct_words(query)
        scores = collections.defaultdict[int, float](float)
        matches = collections.Counter[int]()
        for word in [word for word in words if word not in _FUNCTION_WORDS] or words:
            for row, score in self._scores_with_synonyms(word).items():
                scores[row] += score
                matches[row] += 1
        best = heapq.nlargest(limit, scores, key=lambda row: scores[row] * matches[row] ** 0.5)
        return [self._names[row] for row in best]

    def _scores_with_synonyms(self, word: str) -> dict[int, float]:
        scores = self._scores(word)
        for (group,) in self._match("highlight(synonyms, 0, '*', '')", "synonyms", word):
            # The highlight has put a star on the word itself, so this leaves that out.
            for synonym in filter(str.isalpha, group.split()):
                for row, score in self._scores(synonym).items():
                    scores[row] = max(scores[row], _SYNONYM_WEIGHT * score)
        return scores

    def _scores(self, word: str) -> collections.defaultdict[int, float]:
        scores = collections.defaultdict[int, float](float)
        for part, weight in _WEIGHTS.items():
            for row, rank in self._match("rowid, rank", part, word):
                scores[row] -= weight * rank
        return scores

    def _match(self, columns: str, table: str, word: str) -> sqlite3.Cursor:
        # The word is quoted and has no quote in it, so it cannot be FTS syntax.
        return self._database.execute(f"select {columns} from {table}(?)", (f'"{word}"',))


def _distinct_words(text: str) -> list[str]:
    return list(dict.fromkeys(_WORD.findall(text.lower())))


def _parts(name: str, tool: Fields) -> dict[str, str]:
    title = get(tool, "title", str) or get(get(tool, "annotations", Fields), "title", str) or ""
    nodes = itertools.islice(_nodes(get(tool, "inputSchema", Json)), _MAX_NODES)
    return {
        "name": " ".join(_distinct_words(_with_parts(f"{name} {title[:_MAX_TEXT]}"))),
        "description": get(tool, "description", str) or "",
        "arguments": " ".join(text for node in nodes for text in _texts(node)),
    }


def _with_parts(names: str) -> str:
    """A name in camelCase is found both whole and by its parts."""
    parted = _CAMEL_CASE_BOUNDARY.sub(" ", names)
    return names if parted == names else f"{names} {parted}"


def _nodes(schema: object) -> Iterator[Json]:
    """Yield a schema and those inside it, the outermost first."""
    queue = [schema]
    for node in queue:
        if isinstance(node, list):
            queue += node
        elif isinstance(node, dict):
            yield node
            queue += [node.get(key) for key in ("items", "anyOf", "oneOf")]
            properties = node.get("properties")
            if isinstance(properties, dict):
                queue += properties.values()


def _texts(node: Json) -> Iterator[str]:
    properties = node.get("properties")
    if isinstance(properties, dict):
        yield from map(_with_parts, properties)
    description = node.get("description")
    if isinstance(description, str):
        yield description
    choices = node.get("enum")
    if isinstance(choices, list):
        yield from (choice for choice in choices if isinstance(choice, str))
