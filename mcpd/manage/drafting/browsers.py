"""Recognises a server that drives the user's own browser, which no sandbox can reach."""

import itertools
import re
from collections.abc import Iterator

from mcpd.base.symlinks import containing, real, real_below
from mcpd.manage.drafting.errors import DraftError
from mcpd.manage.drafting.heuristics import variable_name
from mcpd.manage.drafting.launch import Launch, Origin, option_and_value

_ATTACHES = re.compile(r"(^|_)(EXTENSION|AUTO_CONNECT|CONNECT_EXISTING|USE_MY_BROWSER)$")
_NAMES_A_BROWSER = re.compile(r"browser|chrom|firefox|playwright|puppeteer|devtools", re.IGNORECASE)
_PROFILE = re.compile(r"USER_DATA|PROFILE")
# These are under the home folder. A running browser locks its profile.
_PROFILES = (
    *(".config/google-chrome", ".config/google-chrome-beta", ".config/google-chrome-unstable"),
    *(".config/chromium", ".config/BraveSoftware", ".config/microsoft-edge", ".config/vivaldi"),
    *(".mozilla", ".config/mozilla", "snap/chromium", "snap/firefox", ".var/app"),
)


def refuse_own_browser(launch: Launch, origin: Origin) -> None:
    """Raises DraftError."""
    # Other servers have switches of the same names, such as for connecting to a database.
    is_for_browser = _NAMES_A_BROWSER.search(" ".join([*launch.command, *launch.env]))
    profiles = [real_below(real(origin.user), name) for name in _PROFILES]
    fix = "keep it outside mcpd, or remove that, so that it starts a browser of its own"
    for option, value in _settings(launch):
        name = variable_name(option)
        if is_for_browser and _ATTACHES.search(name) and value.lower() in ("true", "1"):
            raise DraftError(f"{option} drives your own browser, which a sandbox cannot reach", fix)
        path = origin.path(value)
        if path and _PROFILE.search(name) and containing(real(path), profiles):
            raise DraftError(f"{option} names your browser's own profile, with its logins", fix)


def _settings(launch: Launch) -> Iterator[tuple[str, str]]:
    """Yield each variable and option with its value. A switch has the value "true"."""
    yield from launch.env.items()
    arguments = launch.command[launch.first_argument :]
    for word, following in itertools.pairwise([*arguments, "-"]):
        option, value = option_and_value(word)
        if option:
            yield option.removesuffix("="), value
        elif word.startswith("-"):
            yield word, "true" if following.startswith("-") else following
