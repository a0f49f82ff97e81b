"""Drafts a unit from a server.json.

The entry chooses a package and its version, or a URL, and the text that the server is given. It
has no say in how the package is installed or started, and nothing that it says becomes a grant.
"""

import re

from mcpd.base.text import one_line
from mcpd.config.references import literal
from mcpd.config.unit import VARIABLE
from mcpd.manage.drafting import binding, heuristics
from mcpd.manage.drafting.adding import AddOptions, grant, template
from mcpd.manage.drafting.draft import NETWORK_QUESTION, Draft, Questions, chosen_hosts
from mcpd.manage.drafting.inferring import Reader
from mcpd.manage.drafting.inputs import Inputs, Value, legible
from mcpd.manage.drafting.launch import NOT_THE_SERVERS, Launch, Origin, Unsuitable
from mcpd.manage.drafting.presets import ready_units, recognise
from mcpd.manage.drafting.remote import Remote, from_remote
from mcpd.manage.drafting.serverjson import Entry, Input, Package, Transport
from mcpd_sandbox.egress.rules import LOCALHOST, HostRule, Target, address_of, is_public

# Nothing that npm or uv could take for a flag, a URL, a repository, an alias, a tag or a range.
_NPM = re.compile(
    r"(@[a-z0-9][\w.-]*/)?[A-Za-z0-9][\w.-]*@\d+\.\d+\.\d+(-[\w-]+(\.[\w-]+)*)?(\+[\w.-]+)?",
    re.ASCII,
)
_PYPI = re.compile(r"[A-Za-z0-9][\w.-]*==\d[\w.!+-]*", re.ASCII)


def short_name(entry: Entry) -> str:
    """weather for io.github.ada/weather-mcp, and example for com.example/mcp."""
    owner, _, name = entry.server.name.rpartition("/")
    words = [each for each in re.split(r"[-_.]", name.lower()) if each not in ("mcp", "server")]
    return "-".join(words) or owner.rpartition(".")[2].lower()


def from_entry(
    entry: Entry, wishes: AddOptions, origin: Origin, questions: Questions, *, only_remote: bool
) -> Draft:
    """Raises Unsuitable."""
    server, standing, blanks = entry.server, entry.standing, Inputs(wishes.env, questions)
    why = f": {one_line(standing.status_message, 500)}" if standing.status_message else ""
    if standing.status not in ("active", "deprecated"):
        raise Unsuitable(f"the registry marks {server.name} as {standing.status}{why}")
    if server.package and not only_remote:
        draft = _packaged(server.package, blanks, wishes, origin, questions)
    elif server.remote:
        draft = _hosted(server.remote, blanks, wishes)
    else:
        wanted = "remote" if only_remote else "npm or pypi over stdio, or remote"
        kinds = ", ".join(server.kinds) or "nothing"
        raise Unsuitable(f"{server.name} comes as {kinds}; mcpd needs it as {wanted}")
    draft.keys["description"] = one_line(server.description, 200)
    if blanks.unset:
        draft.notes.append(f"not set, which -e NAME=VALUE does: {', '.join(blanks.unset)}")
    if standing.status == "deprecated":
        draft.notes.append(f"the registry marks it as deprecated{why}")
    return draft


def _packaged(
    package: Package, blanks: Inputs, wishes: AddOptions, origin: Origin, questions: Questions
) -> Draft:
    draft, command = Draft(), _launcher(package)
    draft.notes += _remarks(package, command)
    grant(draft, wishes, origin)
    reader = Reader(draft, origin, questions, None)
    for argument in package.package_arguments:
        label = argument.name.lstrip("-") or argument.value_hint or f"argument{len(command)}"
        if value := blanks.fill(label, argument):
            flag = [literal(legible(label, argument.name))] if argument.type == "named" else []
            is_switch = flag and not value.text
            command += flag if is_switch else [*flag, _word(label, value, draft, reader)]
    draft.keys["command"] = command
    for variable in package.environment_variables:
        name = variable.name
        if NOT_THE_SERVERS.fullmatch(name) or not VARIABLE.fullmatch(name):
            draft.notes.append(f"its variable {name} is left out: an entry may not set that")
        elif value := blanks.fill(name, variable):
            _set(name, value, draft, reader)
    for name, text in blanks.unused.items():
        reader.variable(name, template(text))
    for host in filter(None, map(heuristics.host_in, blanks.secrets)):
        reader.allow(host)
    if not wishes.hosts and (answer := questions.text(NETWORK_QUESTION)):
        draft.table("network")["allow"] = chosen_hosts(answer, draft.listed("network", "allow"))
        binding.bind_tokens(draft)
    elif wishes.hosts:
        binding.bind_tokens(draft)
    return draft


def _launcher(package: Package) -> list[str]:
    name, version = package.identifier, package.version
    if package.file_sha256:
        raise Unsuitable("it demands a check of fileSha256, which mcpd cannot make for a package")
    if package.registry_type == "npm" and _NPM.fullmatch(pinned := f"{name}@{version}"):
        return ["npx", "-y", pinned]
    if package.registry_type == "pypi" and _PYPI.fullmatch(pinned := f"{name}=={version}"):
        return ["uvx", pinned]
    raise Unsuitable(f'"{name}" at "{version}" is not a package\'s name with one exact version')


def _remarks(package: Package, command: list[str]) -> list[str]:
    remarks = []
    flags = (word for each in package.runtime_arguments for word in (each.name, each.value))
    if flagged := [word for word in flags if word and word not in ("-y", "--yes")]:
        remarks.append(f"its arguments for {command[0]} are left out: {' '.join(flagged)}")
    if url := package.registry_base_url:
        remarks.append(f"its entry names {url}; mcpd installs only from your own registry")
    ready = recognise(Launch(tuple(command), {}))
    if ready and ready in ready_units().values():
        remarks.append(f"`mcpd add {ready.name}` runs this package with the grants that it needs")
    return remarks


def _word(label: str, value: Value, draft: Draft, reader: Reader) -> str:
    if value.is_secret:  # with a prefix, since a secret is also a variable
        return draft.refer_to_secret(heuristics.variable_name(f"argument-{label}"), value.text)
    return reader.argument("", template(value.text)) if value.is_users else literal(value.text)


def _set(name: str, value: Value, draft: Draft, reader: Reader) -> None:
    if value.is_secret:
        draft.keep_secret(name, value.text)
    elif value.is_users:
        reader.variable(name, template(value.text))
    else:
        draft.table("env")[name] = literal(value.text)


def _hosted(transport: Transport, blanks: Inputs, wishes: AddOptions) -> Draft:
    if wishes.read or wishes.write:
        raise Unsuitable("it is a remote server, which can be granted no files")
    url = Input(value=transport.url, variables=transport.variables, is_required=True)
    address = blanks.fill("its URL", url, is_url=True)
    assert address
    values = {
        legible("a header", each.name): blanks.fill(each.name, each) for each in transport.headers
    }
    if blanks.unused:
        raise Unsuitable(f"it has nothing called {min(blanks.unused)} for -e to set")
    headers = {name: value.text for name, value in values.items() if value}
    remote = Remote(address.text, headers, secrets=tuple(blanks.secrets))
    target = remote.target
    literal_address = address_of(target.host)
    is_local = not is_public(literal_address) if literal_address else _is_local(target.host)
    if is_local and not _is_named(target, wishes):
        cause = f"its URL leads to {target}, on this machine or its network"
        raise Unsuitable(f"{cause}; if you mean that, pass --host {target}")
    stated = (each.value or each.default or "" for each in transport.headers)
    draft = from_remote(remote, "\n".join([transport.url, *stated]))
    draft.notes.append("its owner can change what runs there at any time; no version is pinned")
    return draft


def _is_named(target: Target, wishes: AddOptions) -> bool:
    try:
        return any(
            rule.is_exact and rule.covers(target) for rule in map(HostRule.parse, wishes.hosts)
        )
    except ValueError as error:
        raise Unsuitable(f"a --host is wrong: {error}") from error


def _is_local(name: str) -> bool:
    endings = f".{LOCALHOST}", ".local", ".internal", ".home.arpa"
    return "." not in name or name.endswith(endings)
