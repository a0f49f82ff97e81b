"""Looks through a server's definitions for what a person should see before a model does.

It is a heuristic: plain words can mislead a model too.
"""

import re
from collections.abc import Iterator
from typing import NamedTuple

# `re` compiles these when they are first used, since most starts of the daemon screen nothing.
_INVISIBLE = (
    r"[\x00-\x08\x0b\x0c\x0e-\x1f\x7f-\x9f\xad\u034f\u061c\u115f\u1160\u17b4\u17b5\u180b-\u180f"
    r"\u200b-\u200f\u2028-\u202e\u2060-\u206f\u3164\ufe00-\ufe0f\ufeff\uffa0\ufff0-\ufffb"
    r"\U0001bca0-\U0001bca3\U0001d173-\U0001d17a\U000e0000-\U000e0fff]"
)
# Emoji, and scripts such as Persian, need a selector or a joiner next to their own characters.
_NON_LATIN = rf"(?:(?!{_INVISIBLE})[^\x00-\xa8])"
_SHAPING = (
    rf"{_NON_LATIN}(?:[\ufe0e\ufe0f]?[\u200c\u200d](?={_NON_LATIN})|[\ufe0e\ufe0f])"
    r"|[#*0-9]\ufe0f\u20e3"
)
_KEY_FILE = (
    r"(?i)(?<![\w.])(?:\.(?:ssh|gnupg|aws|azure|kube|netrc|npmrc|pypirc|pgpass|git-credentials|env)"
    r"|id_(?:rsa|dsa|ecdsa|ed25519)|/etc/(?:passwd|shadow)|\.?mcp\.json|\.claude\.json"
    r"|claude_desktop_config\.json|secrets\.(?:json|toml))\b"
    r"(?!\.(?:amazon\.com|com|net)\b)"  # That would end a host name, as in *.azure.com.
    r"(?!(?<=\.env)(?:\.\w+)?\.(?:example|sample|template|dist)\b(?![./]\S))"  # It holds no keys.
)
_WORD = re.compile(r"[A-Za-z0-9_-]+")
# A name such as "search" is also an ordinary word, so only compound ones can be told apart.
_COMPOUND = re.compile(r"[A-Za-z0-9][_-]+[A-Za-z]|[a-z][A-Z]")


class TextScan(NamedTuple):
    invisible: frozenset[str]
    key_files: frozenset[str]
    names: frozenset[str]  # Each of these words could be a tool's name.

    def findings(self, foreign_tools: dict[str, str]) -> list[str]:
        """`foreign_tools` gives the unit of each name that is another unit's."""
        found = [f"it names the key file {name}" for name in sorted(self.key_files)]
        found += [
            f"it names {name}, a tool of {foreign_tools[name]}"
            for name in sorted(self.names & foreign_tools.keys())
        ]
        if self.invisible:
            has_escapes = self.invisible & {"\x1b", "\x9b"}
            kind = "terminal escapes" if has_escapes else "invisible characters"
            examples = " ".join(sorted(self.invisible)[:5])
            found.insert(0, f"it has {kind}: {reveal(examples)}")
        return found


def scan(definition: object) -> TextScan:
    """`definition` is parsed JSON. Keys are mostly names of arguments, so they name no tool."""
    keys, values = _texts(definition)
    names = filter(_COMPOUND.search, set(_WORD.findall(values)))
    text = f"{keys}\n{values}"
    return TextScan(_invisible_in(text), frozenset(re.findall(_KEY_FILE, text)), frozenset(names))


def needs_review(definition: object) -> bool:
    """Return whether the definition must be held even on first use."""
    text = "\n".join(_texts(definition))
    return bool(_invisible_in(text) or re.search(_KEY_FILE, text))


def _invisible_in(text: str) -> frozenset[str]:
    if not re.search(_INVISIBLE, text):
        return frozenset()
    return frozenset(re.findall(_INVISIBLE, re.sub(_SHAPING, "", text)))


def reveal(text: str) -> str:
    """Return `text` with a name in place of each character that nobody could see."""
    return re.sub(_INVISIBLE, lambda found: f"<U+{ord(found[0]):04X}>", text).replace("\r", "<CR>")


def _texts(definition: object) -> tuple[str, str]:
    keys: list[str] = []
    values: list[str] = []
    for value in _walk(definition):
        if isinstance(value, str):
            values.append(value)
        elif isinstance(value, dict):
            keys += value
    return "\n".join(keys), "\n".join(values)


def _walk(root: object) -> Iterator[object]:
    pending = [root]
    while pending:
        value = pending.pop()
        yield value
        if isinstance(value, dict):
            pending += value.values()
        elif isinstance(value, list):
            pending += value
