"""Files that runtimes and tools look for by routine, and that a server does not miss."""

import re
from pathlib import Path

from mcpd.confine import known

_SYSTEM = re.compile(
    r"/var|/(sys|run|snap|nix|var/(run|cache|lib/(dbus|snapd|flatpak)))(/.*)?"
    r"|/etc/([\w.-]*(release|version)|ld\.so.*|python.*|java.*|perl|php|git(config|attributes)"
    r"|ssl|pki|ca-certificates.*|gnutls|gcrypt|krb5.*|gss|selinux|apparmor.*|machine-id|hostname"
    r"|issue|gai\.conf|host\.conf|(net)?svc\.conf|profile.*|bash.*|inputrc|shells|login\.defs"
    r"|environment|locale.*|default|sysconfig|terminfo|mtab|fstab|mailcap|apache2?|httpd|papersize"
    r"|npmrc|pip\.conf|uv|xdg|opt|chromium.*|drirc|vulkan|OpenCL|gtk.*|pulse|cups|dconf|udev)(/.*)?"
)
_TEMPORARY = re.compile(r"/tmp/([^/]*cache[^/]*|\.[^/]*|(tsx|jiti|hsperfdata|uv)[^/]*)(/.*)?")
# These are looked for in every folder above a program, or above its working folder.
_ANYWHERE = frozenset(
    (
        *("package.json", "node_modules", "tsconfig.json", "jsconfig.json", "__pycache__"),
        *("pyvenv.cfg", "pyproject.toml", "uv.toml", ".python-version", ".venv", "setup.cfg"),
        *(".git", ".gitignore", ".gitattributes", ".editorconfig", ".npmrc"),
    )
)
_AT_HOME = (
    *(".profile", ".bashrc", ".bash_profile", ".bash_login", ".bash_logout", ".bash_history"),
    *(".zshrc", ".zshenv", ".zprofile", ".zlogin", ".config/fish"),
    *(".gitconfig", ".config/git", ".netrc", ".curlrc", ".wgetrc", ".inputrc", ".terminfo"),
    *(".local/lib", ".local/bin", ".node_modules", ".node_libraries", ".pip", ".config/pip"),
    *(".config/uv", ".yarnrc", ".yarnrc.yml", ".bunfig.toml", ".pyenv", ".nvm", ".mime.types"),
    *(".fonts", ".fonts.conf", ".config/fontconfig", ".local/share/fonts", ".local/share/mime"),
    *(".icons", ".themes", ".drirc", ".Xauthority", ".config/user-dirs.dirs", ".config/dconf"),
    *(".config/gtk-3.0", ".config/pulse", ".config/mimeapps.list", ".local/share/applications"),
)


def is_routine_write(path: Path) -> bool:
    """Python caches its bytecode and `git status` its index, and both carry on if they cannot."""
    if path.is_relative_to("/var/cache"):  # as fontconfig does
        return True
    return "__pycache__" in path.parts[-2:] or path.name == "index.lock"


def is_routine_lookup(operation: str, path: Path, user: Path) -> bool:
    """For a path that exists outside, and that the sandbox was told is missing."""
    if _SYSTEM.fullmatch(str(path)) or (operation == "find" and path.is_relative_to("/etc")):
        return True
    if path.name == "openssl.cnf":  # A packaged OpenSSL looks in the folder where it was built.
        return True
    if is_marker(path) or (operation == "find" and is_settings_probe(path)):
        return True
    if path.is_relative_to(user):
        return any(path.is_relative_to(user / name) for name in (*_AT_HOME, *known.CACHES))
    # A program looks for its own folder in /tmp, and makes it if it is missing.
    is_own_folder = operation == "find" and path.parent == Path("/tmp") and path.is_dir()
    return is_own_folder or bool(_TEMPORARY.fullmatch(str(path)))


def is_marker(path: Path) -> bool:
    """Whether programs look for this path in order to find the top of a project."""
    return not _ANYWHERE.isdisjoint(path.parts[-2:])


def is_settings_probe(path: Path) -> bool:
    """Many libraries load a .env if there is one, and no grant of its folder would show it."""
    return path.name.startswith(".env") or path.name == ".npmrc"
