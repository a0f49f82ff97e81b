"""The suite's client calls a tool through mcpd, and runs each `mcpd login` it is told to."""

import json
import os
import re
import shlex
import subprocess
import sys
import tempfile
from pathlib import Path

from tests.support import MODERN, SERVERS
from tests.support.home import Home

MAX_LOGINS = 3
SIGN_IN = re.compile(r"run `mcpd (login [^`]+)`")


def declare(home, url):
    context = json.loads(os.environ.get("MCP_CONFORMANCE_CONTEXT", "{}"))
    oauth, secrets = {"metadata_url": "https://conformance-test.local/client-metadata.json"}, {}
    if "client_id" in context:
        oauth |= {"client_id": context["client_id"], "client_secret": "${secret:CLIENT}"}
        secrets["CLIENT"] = {"file": home.file("secret", context["client_secret"])}
    era = "modern" if os.environ.get("MCP_CONFORMANCE_PROTOCOL_VERSION") == MODERN else "legacy"
    home.unit("suite", url=url, oauth=oauth, secrets=secrets, protocol=era)
    home.environment["BROWSER"] = str(SERVERS / "browser.py")


def run(home, *words):
    process = home.spawn(*words, stderr=subprocess.STDOUT, text=True)
    output, _ = process.communicate()
    print(f"$ mcpd {shlex.join(words)}\n{output}", file=sys.stderr)
    return process.returncode, output


def use(home):
    for _ in range(MAX_LOGINS):
        status, output = run(home, "call", "--unit", "suite", "test-tool")
        if not (told := SIGN_IN.search(output)):
            return status
        if run(home, *shlex.split(told[1]))[0]:
            break
    return 1


with tempfile.TemporaryDirectory() as folder:
    home = Home(Path(folder))
    try:
        declare(home, sys.argv[1])
        sys.exit(use(home))
    finally:
        home.close()
