"""A call that lacks a grant waits for the owner, who can widen the running sandbox."""

import os
from pathlib import Path

import pytest
import trio

from mcpd_sandbox.broker.rules import Rules
from mcpd_sandbox.launch import launch
from mcpd_sandbox.mounts import Bind, Link, Scratch
from mcpd_sandbox.spec import Spec
from tests.support import PYTHON

SYSTEM = [
    Link(path, os.readlink(path)) if path.is_symlink() else Bind(path, path)
    for path in map(Path, ("/usr", "/bin", "/lib", "/lib64"))
    if path.exists()
]


async def run(tmp_path, code, widen):
    """Return what the code prints, and the held refusals. `widen` may give new rules for one."""
    user = tmp_path / "user"
    (tmp_path / "private").mkdir()
    mounts = [*SYSTEM, Scratch(Path("/tmp"), 1 << 20), Bind(user, tmp_path / "private", True)]
    rules = Rules(runtime=("/usr", "/etc"), home=str(user), home_alias="/none", asks=True)
    spec = Spec([PYTHON, "-ISc", code], {}, Path("/"), mounts, file_rules=rules)
    held = []

    async def decide(refusal):
        held.append((refusal.operation, refusal.path))
        wider = widen(rules, refusal)
        if wider:
            await sandbox.broker.widen(wider)
        await sandbox.broker.resume(refusal)

    with (tmp_path / "output").open("w+") as output:
        async with launch(spec, (output.fileno(),) * 3) as sandbox, trio.open_nursery() as nursery:
            nursery.start_soon(
                sandbox.broker.report,
                lambda each: each.is_held and nursery.start_soon(decide, each),
            )
            await sandbox.wait()
            nursery.cancel_scope.cancel()
    return (tmp_path / "output").read_text(), held


@pytest.mark.parametrize("name", ["user/work/project", "elsewhere/project"])
async def test_a_held_call_goes_on_once_its_folder_is_granted(tmp_path, name):
    project = tmp_path / name
    project.mkdir(parents=True)
    (tmp_path / "user").mkdir(exist_ok=True)
    (project / "README").write_text("hello")
    (project / ".env").write_text("secret")
    code = (
        f"import os; print(open('{project}/README').read())\n"
        f"os.chdir(os.path.realpath('{project}', strict=True)); open('new', 'w')\n"
        "print(os.access('.env', os.R_OK))"
    )

    def widen(rules, refusal):
        paths = (str(project),)
        wider = rules._replace(write=paths, home_mounts=paths, key_files=r".*/\.env")
        return wider if refusal.path.startswith(paths) else None

    output, held = await run(tmp_path, code, widen)
    assert output == "hello\nFalse\n"
    assert ("read", f"{project}/README") in held
    assert (project / "new").exists()


async def test_a_call_that_is_resumed_without_a_grant_fails_and_each_attempt_is_held(tmp_path):
    (tmp_path / "user/notes").mkdir(parents=True)
    code = (
        f"import os, socket; print([os.path.exists('{tmp_path}/user/notes') for _ in 'ab'])\n"
        "print(socket.socket().connect_ex(('127.0.0.1', 9)))"
    )
    output, held = await run(tmp_path, code, lambda *_: None)
    assert output == "[False, False]\n111\n"
    assert held.count(("find", f"{tmp_path}/user/notes")) == 2
    assert ("dial", "127.0.0.1:9") in held
