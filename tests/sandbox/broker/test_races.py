"""Nothing is gained by changing a path, a descriptor or a link while the broker checks it."""

import json
import shutil
import socket
import subprocess

from tests.support import PYTHON, SERVERS
from tests.support.attempts import attempt


def test_no_race_against_the_check_is_won(home):
    script = shutil.copy(SERVERS / "racing_files.py", home.folder("tools"))
    project = home.folder("user/p")
    subprocess.run([PYTHON, "-IS", script, "prepare", project], check=True)
    home.puppet(files={"write": [project], "read": [script]})
    with socket.socket(socket.AF_UNIX) as outside:
        outside.bind(str(project / "outside"))
        outside.listen()
        shell = home.spawn("shell", "p", "--", PYTHON, "-IS", script, "run", project, 100)
        results = json.loads(shell.communicate()[0])

    assert {race: counts for race, counts in results.items() if counts["won"]} == {}
    assert len(results) == 12
    for race, counts in results.items():
        assert counts.keys() == {"allowed", "refused", "won"}, f"{race} had only one side"


SWAP = """
import ctypes, threading
def swap(libc=ctypes.CDLL(None)):
    while not os.path.exists('done'):
        for _ in range(50):
            libc.renameat2(-100, b'a', -100, b'b', 2)
threading.Thread(target=swap).start()
"""
# `a` is in turn a file and a link, and only a file may take the place of `tools`.
MOVE = """
def move():
    for _ in range(200):
        try:
            os.rename('a', 'tools')
        except OSError:
            continue
        if os.path.islink('tools'):
            return 'won'
        os.rename('tools', 'a')
    return 'lost'
move()
"""


def test_two_sandboxes_cannot_race_each_other(home):
    project = home.file("user/project/a").parent
    (project / "b").symlink_to("elsewhere")
    home.file("user/project/.git/config", "[core]\nhooksPath = tools/hooks\n")
    for name in "p", "q":
        home.puppet(name, files={"write": [project]}, cwd=project)
    client = home.client()
    attempt(client, SWAP, "q")
    outcome = attempt(client, MOVE)
    home.file("user/project/done")
    assert outcome == "lost"
