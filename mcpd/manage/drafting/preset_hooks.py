"""What some presets need and a file cannot say: a git identity, a browser, or earlier data."""

import glob
import os
import re
import subprocess
from pathlib import Path

from mcpd.base.symlinks import containing, real
from mcpd.config.references import WORKSPACE, literal
from mcpd.confine import known
from mcpd.confine.worktrees import history_folders
from mcpd.manage.drafting.draft import Draft
from mcpd.manage.drafting.errors import DraftError
from mcpd.manage.drafting.launch import Launch, Origin
from mcpd.manage.drafting.presets import recognised_servers
from mcpd.manage.interaction import Questions

_MEMORY_VARIABLE = "MEMORY_FILE_PATH"
_BROWSER_VARIABLE = "PLAYWRIGHT_MCP_EXECUTABLE_PATH"
# These are the real programs. The scripts in /usr/bin need more of the system than a sandbox has.
_BROWSERS = (
    "/usr/lib*/chromium*/chromium",
    "/usr/lib*/chromium*/chromium-browser",
    "/opt/google/chrome/chrome",
    "~/.cache/ms-playwright/chromium-*/chrome-linux*/chrome",
)


def complete(draft: Draft, origin: Origin, questions: Questions) -> None:
    """Complete the draft of a preset, once its grants are known. Raises DraftError."""
    if draft.preset is None:
        return
    draft.data.update(draft.preset.files)
    if draft.preset.hints.note:
        draft.notes.append(draft.preset.hints.note)
    match draft.preset.name:
        case "figma":
            _choose_image_folder(draft)
        case "github" if draft.is_remote and "command" in draft.keys:
            _use_local_github(draft)
        case "git":
            _grant_repositories(draft, origin, questions)
        case "playwright":
            _grant_browser(draft, origin)


def with_folders(draft: Draft, launch: Launch, origin: Origin) -> Launch:
    """Write out the folders that a known server is given, so that each is seen to be a path."""
    if not (draft.preset and draft.preset.hints.folders):
        return launch
    option = draft.preset.hints.folders
    takes_arguments = option == "arguments"
    start = launch.first_argument
    if not launch.invocation and os.path.basename(launch.command[0]) == "node":
        start += 1  # The first argument is the script.
    words = list(launch.command)
    if takes_arguments and not words[start:] and not draft.paths:
        words.append(WORKSPACE)  # Without arguments, the server would use the client's roots.

    base = launch.cwd
    if not base:
        base = WORKSPACE if origin.is_workspace else literal(str(origin.folder))
    for index in range(start, len(words)):
        is_folder = takes_arguments or words[index - 1] == option
        if is_folder and re.match(r"[^-/~$]", words[index]):
            words[index] = f"{base}/{words[index]}"
    return launch._replace(command=tuple(words))


def _choose_image_folder(draft: Draft) -> None:
    if "IMAGE_DIR" in draft.table("env") or "--image-dir" in " ".join(draft.keys["command"]):
        return
    folders = draft.listed("files", "write")
    if folders:
        draft.keys["env"]["IMAGE_DIR"] = folders[0]
    else:
        draft.notes.append(
            "it saves images in its private home, unless IMAGE_DIR is a folder that it may write to"
        )


def _use_local_github(draft: Draft) -> None:
    """The user has installed GitHub's program, which replaces the remote server."""
    local = recognised_servers()["github-mcp-server"].document().unwrap()
    del draft.keys["url"]
    del draft.keys["headers"]
    draft.keys["share"] = local["share"]
    draft.extend("network", "allow", *local["network"]["allow"])
    for name, secret in local["secrets"].items():
        draft.keys["secrets"][name].update(secret)


def _grant_repositories(draft: Draft, origin: Origin, questions: Questions) -> None:
    question = "may it commit? That lets it change .git, whose hooks git runs outside the sandbox"
    may_commit = bool(draft.listed("files", "write")) or questions.confirm(question)
    for repository in draft.paths or [WORKSPACE]:
        for path in _repository_paths(repository, origin):
            draft.grant("write" if may_commit else "read", path)
    if may_commit:
        del draft.keys["tools"]
        _set_git_identity(draft, origin, questions)
    else:
        draft.notes.append(
            "it can read history but not commit, which takes your answer to a question"
        )


def _repository_paths(repository: str, origin: Origin) -> list[str]:
    paths = [repository, f"{repository.rstrip('/')}/.git"]
    folder = origin.path(repository)
    if repository.startswith(WORKSPACE) or folder is None:
        return paths
    if not (folder / ".git").exists():
        return [repository]
    return paths + [literal(str(each)) for each in history_folders(folder)]


def _set_git_identity(draft: Draft, origin: Origin, questions: Questions) -> None:
    for part in "name", "email":
        value = _git_setting(f"user.{part}", origin) or questions.text(f"Your {part} for commits")
        if not value:
            raise DraftError(f"commits need a {part}", f"run `git config --global user.{part} ...`")
        for role in "AUTHOR", "COMMITTER":
            draft.table("env").setdefault(f"GIT_{role}_{part.upper()}", literal(value))


def _git_setting(key: str, origin: Origin) -> str:
    command = ["git", "config", "--get", key]
    done = subprocess.run(command, cwd=origin.folder, capture_output=True, text=True, check=False)
    return done.stdout.strip()


def _grant_browser(draft: Draft, origin: Origin) -> None:
    if _BROWSER_VARIABLE not in draft.table("env"):
        draft.keys["env"][_BROWSER_VARIABLE] = literal(_find_browser(origin.user))
    folder = real(draft.keys["env"][_BROWSER_VARIABLE]).parent
    if not containing(folder, known.SYSTEM):
        draft.grant("read", literal(str(folder)))
        draft.keys["files"]["sockets"] = True  # The browser's processes talk through Unix sockets.
    draft.notes.append("its browser has no window, and reaches localhost only after `mcpd allow`")


def _find_browser(user: Path) -> str:
    for pattern in _BROWSERS:
        found = glob.glob(pattern.replace("~", glob.escape(str(user))))
        if found:
            return max(found)
    raise DraftError("it needs a browser", "install Chromium or Google Chrome")


def adopt_data(draft: Draft, launch: Launch, origin: Origin) -> Launch:
    """Have the memory server's graph copied into the unit's home, where it is kept from now on."""
    if not (draft.preset and draft.preset.package and draft.preset.name == "memory"):
        return launch
    candidates = _graph_files(draft.preset.package.name, launch, origin)
    newest = max(filter(Path.is_file, candidates), key=os.path.getmtime, default=None)
    if newest:
        draft.data[os.path.basename(draft.keys["env"][_MEMORY_VARIABLE])] = newest
        draft.notes.append(f"its graph is copied from {newest}")
    env = {name: value for name, value in launch.env.items() if name != _MEMORY_VARIABLE}
    return launch._replace(env=env)


def _graph_files(package: str, launch: Launch, origin: Origin) -> list[Path]:
    named = launch.env.get(_MEMORY_VARIABLE, "")
    if named.startswith(WORKSPACE):
        raise DraftError("its graph is a file of each project", "declare it with `mcpd add`")
    path = origin.path(named)
    if path:
        return [path]
    # Without an absolute path, the server writes beside its own code.
    if launch.invocation:
        cache = Path(os.environ.get("NPM_CONFIG_CACHE") or origin.user / ".npm")
        folders = list(cache.glob(f"_npx/*/node_modules/{package}/dist"))
    else:
        folders = [real(word).parent for word in launch.command if os.path.isabs(word)]
    names = [named] if named else ["memory.jsonl", "memory.json"]
    return [folder / name for folder in folders for name in names]
