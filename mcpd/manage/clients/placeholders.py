"""Keeps secrets out of the import record, which holds placeholders for them instead.

1. A placeholder is random, and refers to one secret in the secret store.
2. Most secrets of an entry are its unit's secrets too. Any other value that looks like a secret
   is stored as a *spare*, which only restoring the entry needs.
3. A file may escape a secret in several ways. In a file's text, a digit after the placeholder
   says which way it was.
"""

import contextlib
import datetime
import json
import os
import re
from collections.abc import Callable, Mapping
from typing import Any, Literal
from urllib.parse import quote, unquote

import msgspec

from mcpd.config.editing.config_file import Table
from mcpd.manage.drafting import heuristics
from mcpd.secrets.store import SIGN_IN, SecretError, SecretStore

DISTINCTIVE_LENGTH = 8  # A shorter value may occur inside another word by chance.
_SPARE_PREFIX = "imported-"
_PLACEHOLDER = re.compile(r"mcpd-secret-[0-9a-f]{16}")
_VARIABLE = re.compile(r"(\w+ )?(\$\w+|\$?\{[^{}]*\})")
_OPTION = re.compile(r"--?[\w-]+")

_Spelling = Literal["plain", "url", "number"]


class SecretReference(msgspec.Struct, frozen=True):
    unit: str
    name: str
    changed: datetime.datetime  # The secret was set at this time.
    spelling: _Spelling = "plain"


SecretReferences = dict[str, SecretReference]  # The key is the placeholder.


class SecretMasker:
    """Masks the entries of one file, and then the same values in its text. Raises SecretError."""

    def __init__(self, store: SecretStore) -> None:
        self._store = store
        self._placeholders: dict[str, str] = {}  # The key is the text that was masked.
        self.references: SecretReferences = {}

    def mask_entry(self, entry: Table, unit: str) -> tuple[Table, SecretReferences]:
        """Return the entry with placeholders, and the references that it uses."""
        names = [name for name in self._store.all().get(unit, {}) if name != SIGN_IN]
        secrets = {name: self._store.get(unit, name) for name in names}
        earlier = set(self.references)
        masked = _map_values(entry, lambda label, value: self._mask(unit, secrets, label, value))
        used = {key: each for key, each in self.references.items() if key not in earlier}
        return masked, used

    def _mask(self, unit: str, secrets: Mapping[str, str], label: str, value: Any) -> Any:
        if isinstance(value, bool) or value is None:
            return value
        if not isinstance(value, str):
            for name, secret in secrets.items():
                if secret == str(value):
                    return self._new_placeholder(secret, unit, name, "number")
            return value

        text = value
        # One secret may contain another, so the longest comes first.
        for name in sorted(secrets, key=lambda name: -len(secrets[name])):
            text = self._replace(text, secrets[name], unit, name, "plain")
            text = self._replace(text, quote(secrets[name], safe=""), unit, name, "url")
        if not _still_holds_secret(label, text, secrets):
            return text
        spare = _SPARE_PREFIX + os.urandom(4).hex()
        self._store.set(unit, spare, value)
        return self._new_placeholder(value, unit, spare, "plain")

    def _replace(self, text: str, secret: str, unit: str, name: str, spelling: _Spelling) -> str:
        pattern = _pattern(secret)
        if not pattern.search(text):
            return text
        return pattern.sub(self._new_placeholder(secret, unit, name, spelling), text)

    def _new_placeholder(self, text: str, unit: str, name: str, spelling: _Spelling) -> str:
        placeholder = f"mcpd-secret-{os.urandom(8).hex()}"
        changed = self._store.all()[unit][name].changed
        self.references[placeholder] = SecretReference(unit, name, changed, spelling)
        self._placeholders[text] = placeholder
        return placeholder

    def finds_all_in(self, source: str) -> bool:
        """Return False if the file escapes a secret in a way that `mask_text` would miss."""
        return all(any(form in source for form in _escapes(text)) for text in self._placeholders)

    def mask_text(self, source: str) -> str:
        """Mask a part of the file's text."""
        for text in sorted(self._placeholders, key=len, reverse=True):
            for number, form in enumerate(_escapes(text)):
                source = _pattern(form).sub(f"{self._placeholders[text]}{number}", source)
        return source


def look_up(
    references: SecretReferences, store: SecretStore, *, only_imported: bool
) -> dict[str, str]:
    """Return each placeholder's value. With `only_imported`, leave out secrets set since then."""
    stored = store.all()
    values = {}
    for placeholder, reference in references.items():
        secret = stored.get(reference.unit, {}).get(reference.name)
        if secret is None or (only_imported and secret.changed != reference.changed):
            continue
        value = store.get(reference.unit, reference.name)
        values[placeholder] = quote(value, safe="") if reference.spelling == "url" else value
    return values


def unmask_entry(entry: Table, references: SecretReferences, values: Mapping[str, str]) -> Table:
    """Put the values back. A secret that has no value is written as <NAME>."""

    def value_of(found: re.Match[str]) -> str:
        placeholder = found[0]
        if placeholder not in references:
            return placeholder
        return values.get(placeholder, f"<{references[placeholder].name}>")

    def unmask(label: str, value: Any) -> Any:
        if not isinstance(value, str):
            return value
        text = _PLACEHOLDER.sub(value_of, value)
        if value in references and references[value].spelling == "number":
            with contextlib.suppress(ValueError):
                return json.loads(text)
        return text

    unmasked: Table = _map_values(entry, unmask)
    return unmasked


def unmask_text(source: str, values: Mapping[str, str]) -> str:
    def value_of(found: re.Match[str]) -> str:
        placeholder, digit = found.groups()
        if placeholder not in values:
            return found[0]
        return _escapes(values[placeholder])[int(digit)]

    return re.sub(rf"({_PLACEHOLDER.pattern})([0-3])", value_of, source)


def delete_spares(references: SecretReferences, store: SecretStore) -> None:
    for reference in references.values():
        if reference.name.startswith(_SPARE_PREFIX):
            with contextlib.suppress(SecretError):  # The user has removed it already.
                store.remove(reference.unit, reference.name)


def _escapes(text: str) -> tuple[str, str, str, str]:
    """Return the usual ways to write the text in a JSON or TOML string. The order is stored."""
    escaped = json.dumps(text, ensure_ascii=False)[1:-1]
    return escaped, json.dumps(text)[1:-1], escaped.replace("/", "\\/"), text


def _pattern(text: str) -> re.Pattern[str]:
    if len(text) >= DISTINCTIVE_LENGTH:
        return re.compile(re.escape(text))
    return re.compile(rf"(?<![\w.-]){re.escape(text)}(?![\w.-])")


def _still_holds_secret(label: str, text: str, secrets: Mapping[str, str]) -> bool:
    """This happens if the unit does not use the secret, or has been given a newer one."""
    rest = _PLACEHOLDER.sub("", text)
    for secret in secrets.values():
        if len(secret) >= DISTINCTIVE_LENGTH and secret in unquote(rest):
            return True
    if rest != text or text.startswith(("/", "~")) or label.endswith("_env_var"):
        return bool(heuristics.TOKEN.search(rest))
    if text.startswith("-"):
        label, _, text = text.partition("=")
    return not _VARIABLE.fullmatch(text) and heuristics.is_secret(label, text)


def _map_values(value: Any, change: Callable[[str, Any], Any], label: str = "") -> Any:
    """Apply `change` to each plain value. A value's label is its key, or the option before it."""
    if isinstance(value, dict):
        if label == "env_http_headers":  # Its values are the names of variables.
            return value
        return {key: _map_values(each, change, key) for key, each in value.items()}
    if isinstance(value, list):
        changed = []
        option = ""
        for word in value:
            changed.append(_map_values(word, change, option))
            option = word if isinstance(word, str) and _OPTION.fullmatch(word) else ""
        return changed
    return change(label, value)
