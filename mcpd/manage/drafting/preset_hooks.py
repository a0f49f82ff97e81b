"""What some ready units need that a file cannot say: an identity, a browser, earlier data."""

import glob
import os
import re
import subprocess
from pathlib import Path

from mcpd.base.symlinks import containing, real
from mcpd.config.references import WORKSPACE, literal
from mcpd.confine import known
from mcpd.confine.worktrees import history_folders
from mcpd.manage.drafting.draft import Draft, Questions
from mcpd.manage.drafting.launch import Launch, Origin, Unsuitable
from mcpd.manage.drafting.presets import recognised_units

_MEMORY_VARIABLE = "MEMORY_FILE_PATH"
_BROWSER_VARIABLE = "PLAYWRIGHT_MCP_EXECUTABLE_PATH"
# The programs themselves: the scripts in /usr/bin need more of the system than a sandbox has.
_BROWSERS = (
    "/usr/lib*/chromium*/chromium",
    "/usr/lib*/chromium*/chromium-browser",
    "/opt/google/chrome/chrome",
    "~/.cache/ms-playwright/chromium-*/chrome-linux*/chrome",
)


def fit(draft: Draft, origin: Origin, questions: Questions) -> None:
    """Complete a ready unit once its grants are known. Raises Unsuitable."""
    if draft.ready is None:
        return
    draft.data.update(draft.ready.files)
    if draft.ready.hints.note:
        draft.notes.append(draft.ready.hints.note)
    match draft.ready.name:
        case "figma":
            _fit_images(draft)
        case "github" if draft.is_remote and "command" in draft.keys:
            _fit_local_github(draft)
        case "git":
            _fit_git(draft, origin, questions)
        case "playwright":
            _fit_browser(draft, origin)


def with_folders(draft: Draft, launch: Launch, origin: Origin) -> Launch:
    """Spell out the folders that a known server is given, so that each is seen to be a path."""
    how = draft.ready and draft.ready.hints.folders
    if not how:
        return launch
    start = launch.first_argument
    if not launch.invocation and os.path.basename(launch.command[0]) == "node":
        start += 1  # past its script
    words = list(launch.command)
    if how == "arguments" and not words[start:] and not draft.paths:
        words.append(WORKSPACE)  # given none, it takes the host's roots
    base = launch.cwd or (WORKSPACE if origin.is_workspace else literal(str(origin.folder)))
    for index in range(start, len(words)):
        if how in ("arguments", words[index - 1]) and re.match(r"[^-/~$]", words[index]):
            words[index] = f"{base}/{words[index]}"
    return launch._replace(command=tuple(words))


def _fit_images(draft: Draft) -> None:
    if "IMAGE_DIR" in draft.table("env") or "--image-dir" in " ".join(draft.keys["command"]):
        return
    if folders := draft.listed("files", "write"):
        draft.keys["env"]["IMAGE_DIR"] = folders[0]
    else:
        draft.notes.append(
            "it saves images in its private home, unless IMAGE_DIR is a folder that it may write to"
        )


def _fit_local_github(draft: Draft) -> None:
    """The user has GitHub's program, which takes the hosted server's place."""
    local = recognised_units()["github-mcp-server"].document().unwrap()
    del draft.keys["url"], draft.keys["headers"]
    draft.keys["share"] = local["share"]
    draft.extend("network", "allow", *local["network"]["allow"])
    for name, secret in local["secrets"].items():
        draft.keys["secrets"][name].update(secret)


def _fit_git(draft: Draft, origin: Origin, questions: Questions) -> None:
    repositories = draft.paths or [WORKSPACE]
    question = "may it commit? That lets it change .git, whose hooks git runs outside the sandbox"
    may_commit = bool(draft.listed("files", "write")) or questions.confirm(question)
    for repository in repositories:
        paths = [repository, f"{repository.rstrip('/')}/.git"]
        if not repository.startswith(WORKSPACE) and (folder := origin.path(repository)):
            paths += (literal(str(each)) for each in history_folders(folder))
            paths = paths if (folder / ".git").exists() else [repository]
        for path in paths:
            draft.grant("write" if may_commit else "read", path)
    if not may_commit:
        draft.notes.append(
            "it can read history but not commit, which takes your answer to a question"
        )
        return
    del draft.keys["tools"]
    for part in "name", "email":
        value = _git_setting(f"user.{part}", origin) or questions.text(f"Your {part} for commits")
        if not value:
            raise Unsuitable(f"commits need a {part}; run `git config --global user.{part} ...`")
        for role in "AUTHOR", "COMMITTER":
            draft.table("env").setdefault(f"GIT_{role}_{part.upper()}", literal(value))


def _git_setting(key: str, origin: Origin) -> str:
    command = ["git", "config", "--get", key]
    asked = subprocess.run(command, cwd=origin.folder, capture_output=True, text=True, check=False)
    return asked.stdout.strip()


def _fit_browser(draft: Draft, origin: Origin) -> None:
    if _BROWSER_VARIABLE not in draft.table("env"):
        patterns = (each.replace("~", glob.escape(str(origin.user))) for each in _BROWSERS)
        found = next((path for each in patterns for path in sorted(glob.glob(each))[::-1]), None)
        if found is None:
            raise Unsuitable("it needs a browser; install Chromium or Google Chrome")
        draft.keys["env"][_BROWSER_VARIABLE] = literal(found)
    folder = real(draft.keys["env"][_BROWSER_VARIABLE]).parent
    if not containing(folder, known.SYSTEM):
        draft.grant("read", literal(str(folder)))
        draft.keys["files"]["sockets"] = True  # the browser's processes talk through their own
    draft.notes.append("its browser has no window, and reaches localhost only after `mcpd allow`")


def adopt_data(draft: Draft, launch: Launch, origin: Origin) -> Launch:
    """Have the memory server's graph copied into the unit's home, where it is kept from now on."""
    if not (draft.ready and draft.ready.package and draft.ready.name == "memory"):
        return launch
    named = launch.env.get(_MEMORY_VARIABLE, "")
    if named.startswith(WORKSPACE):
        raise Unsuitable("its graph is a file of each project; declare it with `mcpd add`")
    if path := origin.path(named):
        stores = [path]
    else:  # it then writes beside its own code, in npx's cache or wherever it is installed
        cache = Path(os.environ.get("NPM_CONFIG_CACHE") or origin.user / ".npm")
        homes = [*cache.glob(f"_npx/*/node_modules/{draft.ready.package.name}/dist")]
        if not launch.invocation:
            homes = [real(word).parent for word in launch.command if os.path.isabs(word)]
        names = [named] if named else ["memory.jsonl", "memory.json"]
        stores = [home / name for home in homes for name in names]
    if newest := max(filter(Path.is_file, stores), key=os.path.getmtime, default=None):
        draft.data[os.path.basename(draft.keys["env"][_MEMORY_VARIABLE])] = newest
        draft.notes.append(f"its graph is copied from {newest}")
    return launch._replace(env={k: v for k, v in launch.env.items() if k != _MEMORY_VARIABLE})
