"""The sandbox library on its own: it fails closed."""

import dataclasses
import os
import subprocess
from pathlib import Path

import pytest

from mcpd_sandbox import gate, launch, mountinfo
from mcpd_sandbox.errors import SandboxError
from mcpd_sandbox.mounts import Bind
from tests.support.mounts import SYSTEM


@pytest.fixture
def spec(tmp_path):
    (out := tmp_path / "out").mkdir()
    mounts = [*SYSTEM, Bind(out, out, writable=True)]
    return launch.Spec(
        ["/bin/sh", "-c", 'printf %s "$WORD" >ran'], {"WORD": "a 'b'\n$c"}, out, mounts
    )


async def run(spec):
    with open(os.devnull, "r+") as nothing:  # noqa: ASYNC230
        async with launch.launch(spec, (nothing.fileno(),) * 3) as sandbox:
            return await sandbox.wait()


async def test_the_environment_arrives_as_text(spec):
    assert await run(spec) == 0
    assert (spec.cwd / "ran").read_text() == spec.environment["WORD"]


async def test_nothing_runs_without_bubblewrap(spec, monkeypatch):
    monkeypatch.setattr(launch, "_SYSTEM_PATH", "/nowhere")
    with pytest.raises(SandboxError, match="install the package"):
        await run(spec)
    assert not (spec.cwd / "ran").exists()


async def test_nothing_runs_if_a_mount_fails(spec, tmp_path):
    impossible = Bind(Path("/usr/not-a-mount-point"), tmp_path)
    with pytest.raises(SandboxError, match="cannot be built"):
        await run(dataclasses.replace(spec, mounts=[*spec.mounts, impossible]))
    assert not (spec.cwd / "ran").exists()


async def test_nothing_runs_if_a_source_is_swapped_for_a_link(spec, tmp_path, monkeypatch):
    (granted := tmp_path / "granted").mkdir()
    (secret := tmp_path / "secret").mkdir()

    def expect_then_swap(binds, expect=mountinfo.expect):
        expected = expect(binds)
        granted.rmdir()
        granted.symlink_to(secret)
        return expected

    monkeypatch.setattr(mountinfo, "expect", expect_then_swap)
    with pytest.raises(SandboxError, match="changed while"):
        await run(dataclasses.replace(spec, mounts=[*spec.mounts, Bind(granted, granted)]))
    assert not (spec.cwd / "ran").exists()


def test_no_part_of_a_go_opens_the_gate(tmp_path):
    script = gate.go_script(["/usr/bin/touch", "ran"], {"A": "b"})
    command = ["/bin/sh", "-c", f"exec {gate.PROGRAM} 3<&0 4>&1 5>&2"]
    for end in [*range(len(script) - 1), len(script)]:
        subprocess.run(command, input=script[:end], cwd=tmp_path, capture_output=True, check=False)
        assert (tmp_path / "ran").exists() == (end == len(script))
