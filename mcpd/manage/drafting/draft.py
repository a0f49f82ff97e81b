"""A unit that is not written yet."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

import tomlkit

from mcpd.manage.drafting.presets import Preset

NETWORK_QUESTION = "what may it reach? none, public, or hosts with commas"


def chosen_hosts(answer: str, shown: list[str]) -> list[str]:
    """Return the grant for an answer to that question. The server's settings name `shown`."""
    if answer == "none":
        return []
    return list(dict.fromkeys(shown + answer.replace(",", " ").split()))


@dataclass
class Draft:
    keys: Any = field(default_factory=tomlkit.document)  # This keeps a preset's comments.
    preset: Preset | None = None
    secrets: dict[str, str] = field(default_factory=dict)  # These go to the secret store.
    notes: list[str] = field(default_factory=list)  # The user is shown these.
    data: dict[str, Path] = field(default_factory=dict)  # These are copied into its private home.
    # These are created before the server starts, since only what exists can be granted.
    new_folders: list[Path] = field(default_factory=list)
    new_files: list[Path] = field(default_factory=list)

    def table(self, name: str) -> Any:
        """Return the table, which is created if it is missing."""
        return self.keys.setdefault(name, tomlkit.table(is_super_table=name == "secrets"))

    def listed(self, table: str, key: str) -> list[str]:
        return [str(each) for each in self.keys.get(table, {}).get(key, ())]

    def extend(self, table: str, key: str, *values: str) -> None:
        self.table(table)[key] = list(dict.fromkeys([*self.listed(table, key), *values]))

    def grant(self, access: Literal["read", "write"], path: str) -> None:
        """Grant a path. A write grant includes reading, so no path is listed twice."""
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
