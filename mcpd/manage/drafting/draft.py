"""A unit that is not written yet, and the questions that go into one."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

import tomlkit

from mcpd.manage.drafting.presets import Ready

NETWORK_QUESTION = "what may it reach? none, public, or hosts with commas"


def chosen_hosts(answer: str, shown: list[str]) -> list[str]:
    """The grant for an answer to that question, given the hosts that its settings show."""
    hosts = [] if answer == "none" else [*shown, *answer.replace(",", " ").split()]
    return list(dict.fromkeys(hosts))


class Questions:
    """Asks nobody: every answer is the default."""

    def about(self, server: str) -> "Questions":
        return self

    def confirm(self, question: str) -> bool:
        return False

    def text(self, question: str, default: str = "") -> str:
        return default

    def secret(self, question: str) -> str:
        return ""


@dataclass
class Draft:
    keys: Any = field(default_factory=tomlkit.document)
    ready: Ready | None = None
    secrets: dict[str, str] = field(default_factory=dict)  # their values, for the secret store
    notes: list[str] = field(default_factory=list)  # what the user should know
    data: dict[str, Path] = field(default_factory=dict)  # files to copy into its home, by name

    def table(self, name: str) -> Any:
        return self.keys.setdefault(name, tomlkit.table(is_super_table=name == "secrets"))

    def listed(self, table: str, key: str) -> list[str]:
        return [str(each) for each in self.keys.get(table, {}).get(key, ())]

    def extend(self, table: str, key: str, *values: str) -> None:
        self.table(table)[key] = list(dict.fromkeys([*self.listed(table, key), *values]))

    def grant(self, access: Literal["read", "write"], path: str) -> None:
        if access == "write" and path in self.listed("files", "read"):
            self.keys["files"]["read"].remove(path)
        if path not in self.listed("files", "write"):
            self.extend("files", access, path)

    def keep_secret(self, name: str, value: str) -> None:
        self.table("secrets").setdefault(name, tomlkit.table())
        self.secrets[name] = value

    def refer_to_secret(self, name: str, value: str) -> str:
        """Keep a secret under a free name like `name`, and return the reference to it."""
        while name in self.secrets:
            name += "_2"
        self.keep_secret(name, value)
        return f"${{secret:{name}}}"

    def drop_unset_secrets(self) -> None:
        for name in self.keys.get("secrets", {}).keys() - self.secrets.keys():
            del self.keys["secrets"][name]

    @property
    def paths(self) -> list[str]:
        return self.listed("files", "read") + self.listed("files", "write")

    @property
    def is_remote(self) -> bool:
        return "url" in self.keys

    @property
    def text(self) -> str:
        return tomlkit.dumps(self.keys).rstrip() + "\n"
