"""Keeps secrets out of the import record: it holds placeholders that refer to the secret store."""

import contextlib
import datetime
import json
import os
import re
from collections.abc import Callable, Iterator, Mapping
from typing import Any, Literal
from urllib.parse import quote, unquote

import msgspec

from mcpd.manage.clients.file import Table
from mcpd.manage.drafting import heuristics
from mcpd.secrets.store import SIGN_IN, SecretError, SecretStore

# The start of the name of a secret that only its entry has, and that is kept for the way back.
SPARE = "imported-"
_PLACEHOLDER = re.compile(r"mcpd-secret-[0-9a-f]{16}")
_VARIABLE = re.compile(r"(\w+ )?(\$\w+|\$?\{[^{}]*\})")
_DISTINCTIVE = 8  # a shorter value may occur in a longer word by chance


class Reference(msgspec.Struct, frozen=True):
    unit: str
    name: str
    changed: datetime.datetime  # when the secret was set
    spelling: Literal["plain", "url", "number"] = "plain"


References = dict[str, Reference]  # by placeholder


class Concealer:
    """Conceals the entries of one file, then the same values in its text. Raises SecretError."""

    def __init__(self, store: SecretStore) -> None:
        self._store = store
        self._placeholders: dict[str, str] = {}  # by the text that each stands for
        self.references: References = {}

    def entry(self, entry: Table, unit: str) -> tuple[Table, References]:
        kept = self._store.all().get(unit, {})
        stored = {name: self._store.get(unit, name) for name in kept if name != SIGN_IN}
        longest_first = dict(sorted(stored.items(), key=lambda item: -len(item[1])))
        used: References = {}

        def placeholder(text: str, name: str, spelling: Any) -> str:
            made = f"mcpd-secret-{os.urandom(8).hex()}"
            used[made] = Reference(unit, name, self._store.all()[unit][name].changed, spelling)
            self._placeholders[text] = made
            return made

        def conceal(label: str, leaf: Any) -> Any:
            text = str(leaf)
            if isinstance(leaf, bool) or leaf is None:
                return leaf
            if not isinstance(leaf, str):
                name = next((name for name, value in stored.items() if value == text), None)
                return placeholder(text, name, "number") if name else leaf
            for name, value in longest_first.items():
                for spelling, spelled in ("plain", value), ("url", quote(value, safe="")):
                    if _pattern(spelled).search(text):
                        text = _pattern(spelled).sub(placeholder(spelled, name, spelling), text)
            if not _still_holds_secret(label, text, stored):
                return text
            spare = SPARE + os.urandom(4).hex()
            self._store.set(unit, spare, leaf)
            return placeholder(leaf, spare, "plain")

        concealed = _mapped(entry, conceal)
        self.references |= used
        return concealed, used

    def finds_all_in(self, source: str) -> bool:
        """False if the file spells a secret with escapes that `text` would not see through."""
        return all(any(each in source for each in _in_files(text)) for text in self._placeholders)

    def text(self, source: str) -> str:
        """Conceals a part of the file. The digit after a placeholder says how it was escaped."""
        for text in sorted(self._placeholders, key=len, reverse=True):
            for number, spelled in enumerate(_in_files(text)):
                source = _pattern(spelled).sub(f"{self._placeholders[text]}{number}", source)
        return source


def values_of(references: References, store: SecretStore, *, as_imported: bool) -> dict[str, str]:
    """By placeholder. A removed secret is left out, and with `as_imported`, so is a changed one."""
    kept, values = store.all(), {}
    for placeholder, reference in references.items():
        now = kept.get(reference.unit, {}).get(reference.name)
        if now and not (as_imported and now.changed != reference.changed):
            value = store.get(reference.unit, reference.name)
            values[placeholder] = quote(value, safe="") if reference.spelling == "url" else value
    return values


def revealed_entry(entry: Table, references: References, values: Mapping[str, str]) -> Table:
    """A secret that has no value is spelled <NAME>."""

    def value(found: re.Match[str]) -> str:
        if found[0] not in references:
            return found[0]
        return values.get(found[0], f"<{references[found[0]].name}>")

    def reveal(label: str, leaf: Any) -> Any:
        if not isinstance(leaf, str):
            return leaf
        text = _PLACEHOLDER.sub(value, leaf)
        if leaf in references and references[leaf].spelling == "number":
            with contextlib.suppress(ValueError):
                return json.loads(text)
        return text

    revealed: Table = _mapped(entry, reveal)
    return revealed


def revealed_text(source: str, values: Mapping[str, str]) -> str:
    def value(found: re.Match[str]) -> str:
        return _in_files(values[found[1]])[int(found[2])] if found[1] in values else found[0]

    return re.sub(rf"({_PLACEHOLDER.pattern})([0-3])", value, source)


def drop_spares(references: References, store: SecretStore) -> None:
    for reference in references.values():
        if reference.name.startswith(SPARE):
            with contextlib.suppress(SecretError):  # it has been removed already
                store.remove(reference.unit, reference.name)


def _in_files(text: str) -> tuple[str, str, str, str]:
    """The usual ways to write it inside a string of JSON or TOML."""
    escaped = json.dumps(text, ensure_ascii=False)[1:-1]
    return escaped, json.dumps(text)[1:-1], escaped.replace("/", "\\/"), text


def _pattern(text: str) -> re.Pattern[str]:
    if len(text) >= _DISTINCTIVE:
        return re.compile(re.escape(text))
    return re.compile(rf"(?<![\w.-]){re.escape(text)}(?![\w.-])")


def _still_holds_secret(label: str, text: str, stored: Mapping[str, str]) -> bool:
    """As when the unit has no use for it, or has been given a newer one."""
    rest = _PLACEHOLDER.sub("", text)
    if any(len(value) >= _DISTINCTIVE and value in unquote(rest) for value in stored.values()):
        return True
    if rest != text or text.startswith(("/", "~")) or label.endswith("_env_var"):
        return bool(heuristics.TOKEN.search(rest))
    if text.startswith("-"):
        label, _, text = text.partition("=")
    return not _VARIABLE.fullmatch(text) and heuristics.is_secret(label, text)


def _mapped(value: Any, change: Callable[[str, Any], Any], label: str = "") -> Any:
    """Each plain value changed. Its label is its key, or the option before it."""
    if isinstance(value, dict):
        is_of_names = label == "env_http_headers"
        return {k: v if is_of_names else _mapped(v, change, k) for k, v in value.items()}
    if isinstance(value, list):
        return [_mapped(each, change, option) for option, each in _with_options(value)]
    return change(label, value)


def _with_options(words: list[Any]) -> Iterator[tuple[str, Any]]:
    for before, word in zip(["", *words], words, strict=False):
        yield (before if re.fullmatch(r"--?[\w-]+", str(before)) else ""), word
