"""Commands find their runtime wherever it is installed, and see nothing around it."""

import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support import CACHE, PYTHON, SERVERS, text_of

UV = Path(sys.executable).with_name("uv")
PUPPET = (SERVERS / "puppet.py").read_text()


def executable(home, name, content):
    file = home.file(name, content)
    file.chmod(0o755)
    return file


def venv_with_puppet(home, folder, make):
    subprocess.run([*make, home.root / folder], check=True)
    [packages] = (home.root / folder).glob("lib/python3*/site-packages")
    (packages / "puppet.py").write_text(PUPPET)
    return executable(
        home, f"{folder}/bin/serve", f"#!{home.root / folder}/bin/python\nimport puppet"
    )


def own_python(prefix):
    """A copy of the system's interpreter, laid out as pyenv and uv keep theirs."""
    (prefix / "bin").mkdir(parents=True)
    real = Path(PYTHON).resolve()
    shutil.copy(real, prefix / "bin/python3")
    ask = [PYTHON, "-c", "import os; print(os.path.dirname(os.__file__))"]
    library = Path(subprocess.check_output(ask, text=True).strip())
    shutil.copytree(library, prefix / library.relative_to("/usr"), symlinks=True)
    return prefix / "bin/python3"


def plain_venv(home):
    return [venv_with_puppet(home, "user/tool/.venv", [PYTHON, "-m", "venv", "--without-pip"])]


def uv_tool_behind_a_link(home):
    python = own_python(home.user / ".local/share/uv/python/cpython-3")
    make = [UV, "venv", "--quiet", "--no-cache", "--python", python]
    program = venv_with_puppet(home, "user/.local/share/uv/tools/puppet", make)
    (home.folder("user/.local/bin") / "serve").symlink_to(program)
    return ["serve"]


def pyenv_shim(home):
    python = own_python(home.user / ".pyenv/versions/3")
    executable(home, "user/.pyenv/bin/pyenv", f'#!/bin/sh\n[ "$1" = which ] && echo {python}')
    executable(home, "user/.pyenv/shims/python3", '#!/bin/sh\nexec pyenv exec python3 "$@"')
    home.settings(path=["~/.pyenv/shims"])
    return ["python3", home.script]


@pytest.mark.parametrize("install", [plain_venv, uv_tool_behind_a_link, pyenv_shim])
def test_a_python_command_runs_on_its_own_interpreter(home, install):
    home.unit("p", command=install(home))
    neighbours = [home.file(f"user/{name}/secret") for name in ("tool", ".local/share", ".pyenv")]
    client = home.client("p")

    assert client.value("evaluate", code="sys.prefix")["value"].startswith(str(home.user))
    for secret in neighbours:
        assert client.value("evaluate", code=f"open('{secret}')") == {"errno": "ENOENT"}


def test_a_package_under_nvm_runs_on_that_version_of_node(home):
    version = home.user / ".nvm/versions/node/v20"
    shutil.copytree(CACHE / "node/node_modules", version / "lib/node_modules", symlinks=True)
    (version / "bin").mkdir()
    shutil.copy(shutil.which("node"), version / "bin/node")
    script = "../lib/node_modules/@modelcontextprotocol/server-everything/dist/index.js"
    (version / "bin/mcp-server-everything").symlink_to(script)
    home.unit("e", command=[version / "bin/mcp-server-everything"])

    assert text_of(home.client().call("e__echo", message="hi")) == "Echo: hi"
    [pid] = home.pids("e")
    assert Path(f"/proc/{pid}/exe").readlink() == version / "bin/node"
