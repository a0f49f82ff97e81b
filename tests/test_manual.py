"""The manual's links work, and it names every command, unit key and setting."""

import re
import tomllib
from typing import get_args

import click
import msgspec
import pytest

from mcpd.cli.main import main
from mcpd.config import schema
from mcpd.config.settings import Settings
from mcpd.config.unit import Unit
from mcpd.config.values import Section
from tests.support import ROOT

DOCS = ROOT / "docs"
PAGES = [ROOT / "README.md", *sorted(DOCS.glob("*.md"))]
CODE_BLOCK = re.compile(r"^```(\w*)\n(.*?)^```$", re.DOTALL | re.MULTILINE)


# The page that describes each table of a unit. The other keys are in units.md.
PAGE_OF_TABLE = {
    "audit": "monitoring.md",
    "limits": "supervision.md",
    "network": "network.md",
    "oauth": "remote.md",
    "restart": "supervision.md",
    "secrets": "secrets.md",
    "tools": "pins-and-rules.md",
    "trifecta": "pins-and-rules.md",
}


def prose_of(page):
    return CODE_BLOCK.sub("", page.read_text())


def anchors_of(page):
    """Return the anchors that GitHub makes from the page's headings."""
    headings = re.findall(r"^#+ (.*)", prose_of(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


def resolves(link, page):
    path, _, anchor = link.partition("#")
    target = page.parent / path if path else page
    if not target.exists():
        return False
    return not anchor or anchor in anchors_of(target)


def commands_of(group):
    context = click.Context(group)
    for name in group.list_commands(context):
        command = group.get_command(context, name)
        if isinstance(command, click.Group):
            yield from (f"{name} {subcommand}" for subcommand in commands_of(command))
        else:
            yield name


def keys_of(section):
    """Yield each key as a path, such as ("limits", "memory")."""
    for field in msgspec.structs.fields(section):
        yield (field.encode_name,)
        for kind in (field.type, *get_args(field.type)):
            if isinstance(kind, type) and issubclass(kind, Section):
                yield from ((field.encode_name, *key) for key in keys_of(kind))


def is_documented(key, page):
    """A key counts if it is written as code, or starts a line or a table in an example."""
    pattern = rf"`\[?{key}(`|\]|\.NAME| = )|^{key} = |^\[{key}[\].]"
    return re.search(pattern, (DOCS / page).read_text(), re.MULTILINE) is not None


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_every_relative_link_and_anchor_resolves(page):
    links = re.findall(r"\]\((?!\w+:)([^)\s]+)\)", prose_of(page))
    assert [link for link in links if not resolves(link, page)] == []


def test_every_page_that_the_source_names_exists():
    sources = [ROOT / "run", *ROOT.glob("mcpd/**/*.py"), *ROOT.glob("sandbox/**/*.py")]
    text = "\n".join(source.read_text() for source in sources)
    links = re.findall(r"\bdocs/[\w-]+\.md(?:#[\w-]+)?", text)
    assert links
    assert [link for link in links if not resolves(link, ROOT / "README.md")] == []


def test_the_readme_links_to_every_page():
    readme = (ROOT / "README.md").read_text()
    assert [page.name for page in DOCS.glob("*.md") if f"(docs/{page.name})" not in readme] == []


def test_every_command_is_documented():
    rows = re.findall(r"^\| (`.*?) \|", (DOCS / "commands.md").read_text(), re.MULTILINE)
    documented = re.findall(r"`([a-z]+(?: [a-z]+)?)[ `]", " ".join(rows))
    assert set(documented) == set(commands_of(main))


def test_every_unit_key_is_documented():
    missing = []
    for key in keys_of(Unit):
        page = "units.md"
        if len(key) > 1:
            page = PAGE_OF_TABLE.get(key[0], page)
        if not is_documented(key[-1], page):
            missing.append((key, page))
    assert missing == []


def test_every_setting_is_documented():
    assert [key for key in keys_of(Settings) if not is_documented(key[-1], "settings.md")] == []


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_every_toml_example_fits_the_schema(page):
    section = Settings if page.name == "settings.md" else Unit
    for language, example in CODE_BLOCK.findall(page.read_text()):
        if language == "toml":
            assert schema.faults(section, tomllib.loads(example)) == []
