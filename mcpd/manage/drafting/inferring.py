"""Drafts a unit from a command, by what its arguments and its environment show that it needs.

1. A path that exists is granted for reading. Writing needs a preset, or the user's consent.
   A missing one in the home folder is created, or the server would make a private one.
2. The host of a URL is granted.
3. A value that looks like a secret goes to the secret store, and the unit refers to it.
4. Nothing else is granted.
"""

import itertools
import re
from collections.abc import Mapping

from mcpd.base.symlinks import real
from mcpd.config.references import literal, references
from mcpd.confine.programs import script_of
from mcpd.manage.drafting import browsers, heuristics, path_checks, preset_hooks, untrusted
from mcpd.manage.drafting.draft import Draft
from mcpd.manage.drafting.errors import DraftError
from mcpd.manage.drafting.launch import Launch, Origin, option_and_value
from mcpd.manage.drafting.presets import recognise
from mcpd.manage.drafting.value_reader import ValueReader
from mcpd.manage.interaction import Questions

_OPTION = re.compile(r"--?[\w-]{2,}")
_URL_WITH_LOGIN = re.compile(r"https?://[^/]+@")


def initial_draft(launch: Launch) -> Draft:
    """Start from the preset if the server is a known one, and else from an empty unit."""
    preset = recognise(launch)
    return Draft(preset.document(), preset) if preset else Draft()


def infer(
    draft: Draft, launch: Launch, origin: Origin, questions: Questions, inherited: Mapping[str, str]
) -> None:
    """Complete the draft of a normalised launch. Raises DraftError.

    `inherited` is the environment that the client would pass on to the server.
    """
    start = launch.first_argument
    if any(map(_URL_WITH_LOGIN.search, launch.command[:start])):
        raise DraftError("its package's URL holds a login", "move that to npm's or uv's settings")
    browsers.refuse_own_browser(launch, origin)
    launch = preset_hooks.adopt_data(draft, launch, origin)
    launch = preset_hooks.with_folders(draft, launch, origin)
    if origin.is_untrusted:
        launch = untrusted.restrict(launch, origin)
        inherited = {}
    _drop_forbidden_data(draft, origin)

    script = script_of(launch.command)
    reader = ValueReader(draft, origin, questions, script and real(script), may_create=True)
    command = list(launch.command[:start])
    for before, word in itertools.pairwise(launch.command[start - 1 :]):
        option, value = option_and_value(word)
        label = option
        if not option and _OPTION.fullmatch(before):
            label = before
        command.append(option + reader.argument(label, value))
    draft.keys["command"] = command
    for name, value in launch.env.items():
        reader.variable(name, value)
    for host in heuristics.paired_hosts(launch.env):
        reader.allow(host)

    if launch.cwd and not draft.preset:
        path_checks.check_working_folder(launch, origin)
        draft.keys["cwd"] = path_checks.without_links(launch.cwd, origin)
        draft.grant("read", draft.keys["cwd"])
    elif not (draft.preset or launch.starts_at_home):
        draft.keys["cwd"] = "."
    _inherit_secrets(draft, inherited)
    if not origin.is_untrusted:
        reader.bind_secrets()
    preset_hooks.complete(draft, origin, questions)
    drop_misleading_grants(draft, origin)


def _inherit_secrets(draft: Draft, inherited: Mapping[str, str]) -> None:
    for name in list(draft.keys.get("secrets", ())):
        if name in inherited and name not in draft.secrets:
            draft.keep_secret(name, inherited[name])
            draft.notes.append(f"{name} is taken from your environment")
    draft.drop_unset_secrets()


def _drop_forbidden_data(draft: Draft, origin: Origin) -> None:
    for name, source in list(draft.data.items()):
        problem = path_checks.why_not_grantable(literal(str(source)), origin)
        if problem:
            del draft.data[name]
            draft.notes = [note for note in draft.notes if str(source) not in note]
            draft.notes.append(f"it starts with no data, as {problem}")


def drop_misleading_grants(draft: Draft, origin: Origin) -> None:
    """A preset adds grants of its own, such as a repository's .git, which may be a link."""
    for access in "read", "write":
        for grant in draft.listed("files", access):
            path = None if references(grant) else origin.path(grant)
            problem = path and path_checks.misleading_link(path, origin)
            if problem:
                draft.keys["files"][access].remove(grant)
                draft.notes.append(f"{problem}, so it is not granted")
