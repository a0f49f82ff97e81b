"""Drafts a unit from a server.json. Its functions raise DraftError.

The entry chooses a package and its version, or a URL, and the text that the server is given. It
cannot choose how the package is installed or started, and nothing that it says becomes a grant.
"""

import re

from mcpd.base.text import one_line
from mcpd.config.references import literal
from mcpd.config.unit import VARIABLE
from mcpd.manage.drafting import binding, heuristics
from mcpd.manage.drafting.adding import AddOptions, as_template, grant_options
from mcpd.manage.drafting.draft import NETWORK_QUESTION, Draft, chosen_hosts
from mcpd.manage.drafting.errors import DraftError
from mcpd.manage.drafting.inputs import Inputs, InputValue, check_legible
from mcpd.manage.drafting.launch import RUNTIME_VARIABLES, Launch, Origin
from mcpd.manage.drafting.presets import all_presets, recognise
from mcpd.manage.drafting.remote import Remote, from_remote
from mcpd.manage.drafting.serverjson import (
    Input,
    PublishedPackage,
    PublishedTransport,
    RegistryEntry,
)
from mcpd.manage.drafting.untrusted import is_named_exactly
from mcpd.manage.drafting.value_reader import ValueReader
from mcpd.manage.interaction import Questions
from mcpd_sandbox.egress.rules import LOCALHOST, address_of, is_public

# These match nothing that npm or uv could take for a flag, URL, repository, alias, tag or range.
_NPM = re.compile(
    r"(@[a-z0-9][\w.-]*/)?[A-Za-z0-9][\w.-]*@\d+\.\d+\.\d+(-[\w-]+(\.[\w-]+)*)?(\+[\w.-]+)?",
    re.ASCII,
)
_PYPI = re.compile(r"[A-Za-z0-9][\w.-]*==\d[\w.!+-]*", re.ASCII)
_LOCAL_SUFFIXES = (f".{LOCALHOST}", ".local", ".internal", ".home.arpa")


def short_name(entry: RegistryEntry) -> str:
    """Return "weather" for io.github.ada/weather-mcp, and "example" for com.example/mcp."""
    owner, _, name = entry.server.name.rpartition("/")
    words = [each for each in re.split(r"[-_.]", name.lower()) if each not in ("mcp", "server")]
    return "-".join(words) or owner.rpartition(".")[2].lower()


def from_entry(
    entry: RegistryEntry,
    options: AddOptions,
    origin: Origin,
    questions: Questions,
    *,
    only_remote: bool,
) -> Draft:
    server = entry.server
    status = entry.registry_status.status
    message = entry.registry_status.status_message
    explanation = f": {one_line(message, 500)}" if message else ""
    if status not in ("active", "deprecated"):
        raise DraftError(f"the registry marks {server.name} as {status}{explanation}")

    inputs = Inputs(options.env, questions)
    if server.package and not only_remote:
        draft = _from_package(server.package, inputs, options, origin, questions)
    elif server.remote:
        draft = _from_transport(server.remote, inputs, options)
    else:
        wanted = "remote" if only_remote else "npm or pypi over stdio, or remote"
        kinds = ", ".join(server.kinds) or "nothing"
        raise DraftError(f"{server.name} comes as {kinds}; mcpd needs it as {wanted}")

    draft.keys["description"] = one_line(server.description, 200)
    if inputs.unset:
        draft.notes.append(f"not set, which -e NAME=VALUE does: {', '.join(inputs.unset)}")
    if status == "deprecated":
        draft.notes.append(f"the registry marks it as deprecated{explanation}")
    return draft


def _from_package(
    package: PublishedPackage,
    inputs: Inputs,
    options: AddOptions,
    origin: Origin,
    questions: Questions,
) -> Draft:
    command = _launcher(package)
    draft = Draft(notes=_package_notes(package, command))
    grant_options(draft, options, origin)
    reader = ValueReader(draft, origin, questions, None)

    for argument in package.package_arguments:
        label = argument.name.lstrip("-") or argument.value_hint or f"argument{len(command)}"
        value = inputs.fill(label, argument)
        if value is None:
            continue
        if argument.type == "named":
            check_legible(label, argument.name)
            command.append(literal(argument.name))
        if value.text or argument.type != "named":
            command.append(_argument(label, value, draft, reader))
    draft.keys["command"] = command
    draft.keys["cwd"] = "."

    for variable in package.environment_variables:
        name = variable.name
        if RUNTIME_VARIABLES.fullmatch(name) or not VARIABLE.fullmatch(name):
            draft.notes.append(f"its variable {name} is left out: an entry may not set that")
            continue
        value = inputs.fill(name, variable)
        if value:
            _set_variable(name, value, draft, reader)
    for name, text in inputs.unused.items():
        reader.variable(name, as_template(text))

    for host in filter(None, map(heuristics.host_in, inputs.secrets)):
        reader.allow(host)
    answer = "" if options.hosts else questions.text(NETWORK_QUESTION)
    if answer:
        draft.table("network")["allow"] = chosen_hosts(answer, draft.listed("network", "allow"))
    if answer or options.hosts:
        binding.bind_tokens(draft)
    return draft


def _launcher(package: PublishedPackage) -> list[str]:
    name, version = package.identifier, package.version
    if package.file_sha256:
        raise DraftError("it demands a check of fileSha256, which mcpd cannot make for a package")
    if package.registry_type == "npm" and _NPM.fullmatch(f"{name}@{version}"):
        return ["npx", "-y", f"{name}@{version}"]
    if package.registry_type == "pypi" and _PYPI.fullmatch(f"{name}=={version}"):
        return ["uvx", f"{name}=={version}"]
    raise DraftError(f'"{name}" at "{version}" is not a package\'s name with one exact version')


def _package_notes(package: PublishedPackage, command: list[str]) -> list[str]:
    notes = []
    words = (word for each in package.runtime_arguments for word in (each.name, each.value))
    ignored = [word for word in words if word and word not in ("-y", "--yes")]
    if ignored:
        notes.append(f"its arguments for {command[0]} are left out: {' '.join(ignored)}")
    url = package.registry_base_url
    if url:
        notes.append(f"its entry names {url}; mcpd installs only from your own registry")
    preset = recognise(Launch(tuple(command), {}))
    if preset and preset in all_presets().values():
        notes.append(f"`mcpd add {preset.name}` runs this package with the grants that it needs")
    return notes


def _argument(label: str, value: InputValue, draft: Draft, reader: ValueReader) -> str:
    if value.is_secret:
        # A secret is also a variable, so the prefix keeps the entry from choosing its name.
        return draft.refer_to_secret(heuristics.variable_name(f"argument-{label}"), value.text)
    if value.is_users:
        return reader.argument("", as_template(value.text))
    return literal(value.text)


def _set_variable(name: str, value: InputValue, draft: Draft, reader: ValueReader) -> None:
    if value.is_secret:
        draft.keep_secret(name, value.text)
    elif value.is_users:
        reader.variable(name, as_template(value.text))
    else:
        draft.table("env")[name] = literal(value.text)


def _from_transport(transport: PublishedTransport, inputs: Inputs, options: AddOptions) -> Draft:
    if options.read or options.write:
        raise DraftError("it is a remote server, which can be granted no files")
    wanted = Input(value=transport.url, variables=transport.variables, is_required=True)
    url = inputs.fill("its URL", wanted, is_url=True)
    assert url
    headers = {}
    for header in transport.headers:
        check_legible("a header", header.name)
        value = inputs.fill(header.name, header)
        if value:
            headers[header.name] = value.text
    if inputs.unused:
        raise DraftError(f"it has nothing called {min(inputs.unused)} for -e to set")

    remote = Remote(url.text, headers, secrets=tuple(inputs.secrets))
    target = remote.target
    if _is_local(target.host) and not is_named_exactly(target, options.hosts):
        cause = f"its URL leads to {target}, on this machine or its network"
        raise DraftError(cause, f"if you mean that, pass --host {target}")
    public_texts = [header.value or header.default or "" for header in transport.headers]
    draft = from_remote(remote, "\n".join([transport.url, *public_texts]))
    draft.notes.append("its owner can change what runs there at any time; no version is pinned")
    return draft


def _is_local(host: str) -> bool:
    address = address_of(host)
    if address:
        return not is_public(address)
    return "." not in host or host.endswith(_LOCAL_SUFFIXES)
