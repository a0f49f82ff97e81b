"""Random file operations give the same results under a write grant as in a plain folder."""

import os
import shutil
import subprocess
from pathlib import Path

import pytest

from tests.support import PYTHON, SERVERS

STEPS = 2000


def protected_in(folder):
    every = [Path(top, name) for top, folders, files in os.walk(folder) for name in folders + files]
    files = [file for file in every if {".git", ".vscode", ".env", ".envrc"} & {*file.parts}]
    return {file: (file.lstat().st_ino, file.lstat().st_ctime_ns) for file in files}


@pytest.mark.parametrize("seed", [1, 2])
def test_results_agree_except_that_nothing_protected_changes(home, seed):
    script = shutil.copy(SERVERS / "random_files.py", home.folder("tools"))
    granted, plain = home.folder("user/one"), home.folder("user/two")
    for folder in granted, plain:
        subprocess.run([PYTHON, "-IS", script, "prepare", folder], check=True)
    home.puppet(files={"write": [granted], "read": [script]})
    before = protected_in(granted)

    command = [PYTHON, "-IS", script, "run"]
    inside = home.spawn(
        "shell", "p", "--", *command, granted, seed, STEPS, text=True, stderr=subprocess.PIPE
    )
    output, errors = inside.communicate()
    assert inside.returncode == 0, errors[-1000:]
    lines = output.splitlines()
    refused = [line.split()[0] for line in lines if line.endswith("'refused'")]
    words = [*command, plain, str(seed), str(STEPS), *refused]
    expected = subprocess.check_output(words, text=True).splitlines()

    differing = [f"{a}, not {b}" for a, b in zip(lines, expected, strict=False) if a != b]
    assert not differing, "\n".join(differing[:20])
    assert len(lines) == len(expected)
    assert 0 < len(refused) < STEPS / 10
    assert protected_in(granted) == before
