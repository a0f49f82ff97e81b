"""A Document is a TOML file that can tell which line each of its keys is on."""

import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

from mcpd.base.errors import Code, McpdError
from mcpd.base.text import one_line
from mcpd.config import schema, toml
from mcpd.config.values import Section

MAX_SIZE = 256 << 10
MAX_PROBLEMS = 10

S = TypeVar("S", bound=Section)


@dataclass(frozen=True)
class Problem:
    """A problem is a fault with its place in a file."""

    file: Path
    line: int
    cause: str
    fix: str
    code: Code = Code.BAD_CONFIG

    def __str__(self) -> str:
        heading = one_line(f"{self.file}:{self.line}: {self.cause}")
        return f"{heading}\n  fix: {one_line(self.fix)}"


class ConfigError(McpdError):
    """A unit or the settings cannot be used. Each problem has its own place, cause and fix."""

    def __init__(self, *problems: Problem) -> None:
        super().__init__("\n".join(map(str, problems)))
        self.problems = problems


class Document:
    """The constructor raises ConfigError unless the file is TOML."""

    def __init__(self, file: Path) -> None:
        self.file = file
        self._text = self._read()
        try:
            self._data = toml.parse(self._text)
        except toml.TomlError as error:
            raise ConfigError(self._syntax_problem(error)) from error

    def decode(self, section: type[S]) -> S:
        self.refuse(schema.faults(section, self._data))
        return schema.convert(self._data, section)

    def keys(self) -> dict[str, Any]:
        return self._data

    def refuse(self, faults: list[schema.Fault]) -> None:
        """Raise ConfigError if there are any faults."""
        if faults:
            raise ConfigError(*map(self.problem, faults[:MAX_PROBLEMS]))

    def problem(self, fault: schema.Fault) -> Problem:
        from mcpd.config.key_lines import line_of  # A valid file never needs its tomlkit.

        line = line_of(fault.key, self._text)
        return Problem(self.file, line, fault.cause, fault.fix, fault.code)

    def _read(self) -> str:
        try:
            if not self.file.is_file() or self.file.stat().st_size > MAX_SIZE:
                cause = f"this is not a regular file of at most {MAX_SIZE >> 10} KiB"
                raise ConfigError(Problem(self.file, 1, cause, "replace it, or repair its link"))
            return self.file.read_text(encoding="utf-8-sig")
        except OSError as error:
            cause = f"the file cannot be read: {error.strerror}"
            raise ConfigError(Problem(self.file, 1, cause, "check its permissions")) from error
        except UnicodeDecodeError as error:
            line = error.object.count(b"\n", 0, error.start) + 1
            problem = Problem(self.file, line, "the file is not UTF-8", "save it as UTF-8")
            raise ConfigError(problem) from error

    def _syntax_problem(self, error: toml.TomlError) -> Problem:
        lines = self._text.split("\n")
        line = min(error.line or len(lines), len(lines))
        cause = re.sub(r"\.? at line \d+ col \d+$", "", str(error))
        repeated = re.match(r'Key "(.+)" already exists', cause)
        lookalike = re.search(r"[\u201c\u201d\u2018\u2019\u00a0]", lines[line - 1])
        if repeated:
            # tomlkit reports the end of the table, so look back for the key.
            mention = re.compile(rf"\s*\[?{re.escape(repeated[1])}\s*[]=]")
            mentions = [index + 1 for index in range(line) if mention.match(lines[index])]
            line = max(mentions, default=line)
            fix = "keep one of the two"
        elif lookalike:
            fix = f"replace the character U+{ord(lookalike[0]):04X} with a plain quote or space"
        else:
            fix = 'write key = "value", with text in straight quotes that close on the same line'
        return Problem(self.file, line, f"this is not valid TOML: {cause}", fix)
