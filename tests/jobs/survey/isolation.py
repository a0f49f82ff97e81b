"""Runs a command as an ordinary user, with a scratch home, and by default with only loopback.

Every run has the same home path and the same ports, each in namespaces of its own. So runs cannot
collide, a cached home keeps its absolute paths, and no process outlives its run.
"""

import os
import re
import subprocess
import sys
from pathlib import Path

REPOSITORY = Path(__file__).resolve().parents[3]
CACHE = Path(os.environ.get("MCPD_SURVEY_CACHE") or REPOSITORY / ".cache/survey").resolve()
PROGRAMS = CACHE / "programs"
MCPD = str(Path(sys.executable).with_name("mcpd"))

USER = "survey"
USER_ID = 47100
HOME = Path("/home", USER)
PROJECT = HOME / "bakery"
PLACES = {"home": str(HOME), "project": str(PROJECT), "programs": str(PROGRAMS)}

# The environment of the user's shell.
ENVIRONMENT = {
    "HOME": str(HOME),
    "USER": USER,
    "SHELL": "/bin/bash",
    "LANG": "C.UTF-8",
    "PATH": f"{HOME}/.local/bin:{PROGRAMS}/node/bin:/usr/bin:/bin",
}
_REGISTRY_SETTINGS = re.compile(
    r"(https?|no)_proxy|ssl_cert_(file|dir)|node_extra_ca_certs|requests_ca_bundle"
    r"|npm_config_registry|uv_default_index|(pip|uv)_index_url",
    re.IGNORECASE,
)


def home_in(scratch):
    """Return where the home of a run is, as seen from outside the run."""
    return scratch / HOME.relative_to("/")


def user_folder(path):
    """Make a folder that the ordinary user owns."""
    path.mkdir(parents=True, exist_ok=True)
    if os.getuid() == 0:
        os.chown(path, USER_ID, USER_ID)
    return path


def run(scratch, command, *, online=False, **options):
    """Run the command in the project. `options` go to subprocess.run."""
    unshare = ["unshare", "--pid", "--fork", "--kill-child", "--mount-proc"]
    if os.getuid() == 0:
        become_user = ["setpriv", f"--reuid={USER_ID}", f"--regid={USER_ID}", "--clear-groups"]
        become_user.append("--pdeathsig=keep")
    else:
        unshare.append("--map-root-user")
        become_user = ["unshare", f"--map-user={USER_ID}", f"--map-group={USER_ID}"]

    environment = {**ENVIRONMENT, "MCPD_SURVEY_CACHE": str(CACHE), "PYTHONPATH": str(REPOSITORY)}
    if online:
        environment |= {k: v for k, v in os.environ.items() if _REGISTRY_SETTINGS.fullmatch(k)}
    else:
        unshare.append("--net")

    enter = [sys.executable, "-m", __name__, scratch, "online" if online else "offline"]
    # The shell stays as the first process, because something must reap the orphans.
    first_process = ["bash", "-c", '"$@"; exit', "survey"]
    return subprocess.run(
        [*unshare, *enter, *become_user, *first_process, *command],
        env=environment,
        stdin=subprocess.DEVNULL,
        check=False,
        **options,
    )


def _bind(source, target):
    subprocess.run(["mount", "--no-mtab", "--rbind", source, target], check=True)


def _replace_folder(folder, scratch, mode):
    """Cover a folder with the run's own, but keep the code and the cache in sight."""
    own = scratch / folder.relative_to("/")
    own.mkdir(exist_ok=True)
    own.chmod(mode)
    for kept in REPOSITORY, CACHE:
        if kept.is_relative_to(folder):
            place = own / kept.relative_to(folder)
            place.mkdir(parents=True, exist_ok=True)
            _bind(kept, place)
    _bind(own, folder)


def _enter(scratch, network, command):
    """Furnish the new namespaces, as their root, and then start the command."""
    os.umask(0o022)
    if network == "offline":
        tools = {"PATH": "/usr/sbin:/usr/bin:/sbin:/bin"}
        subprocess.run(["ip", "link", "set", "lo", "up"], check=True, env=tools)
    accounts = scratch / "passwd"
    accounts.write_text(
        f"root:x:0:0::/root:/bin/bash\n{USER}:x:{USER_ID}:{USER_ID}::{HOME}:/bin/bash\n"
    )
    _bind(accounts, "/etc/passwd")
    _replace_folder(Path("/home"), scratch, 0o755)
    _replace_folder(Path("/root"), scratch, 0o755)
    _replace_folder(Path("/tmp"), scratch, 0o1777)
    os.chdir(PROJECT)
    os.execvp(command[0], command)


if __name__ == "__main__":
    _enter(Path(sys.argv[1]), sys.argv[2], sys.argv[3:])
