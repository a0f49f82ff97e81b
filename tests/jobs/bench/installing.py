"""This module installs each peer's package once, in a folder of its own."""

import shutil
import subprocess
import sys

from tests.support import CACHE, PYTHON

PEERS = (CACHE / "peers").resolve()
PATH = f"{PEERS}/node/bin:/usr/bin"  # The system's Node serves where micromamba is missing.


def _run(*command):
    subprocess.run(command, check=True, stdout=subprocess.DEVNULL)


def conda(folder, packages):
    options = "--yes", "--quiet", "--channel", "conda-forge", "--prefix", folder
    _run("micromamba", "create", *options, *packages)


def npm(folder, packages):
    options = "--silent", "--ignore-scripts", "--no-audit", "--no-fund", "--prefix", folder
    _run("npm", "install", *options, *packages)


def pip(folder, packages):
    _run(PYTHON, "-m", "venv", folder)
    _run(folder / "bin/pip", "install", "--quiet", *packages)


RECIPES = {
    "node": (conda, "nodejs=24.16.0", "socat", "ripgrep"),  # sandbox-runtime needs the last two.
    "mcp-hub": (npm, "mcp-hub@4.2.1"),
    "supergateway": (npm, "supergateway@4.0.0"),
    "npm-mcp-proxy": (npm, "mcp-proxy@6.11.8"),
    "sandbox-runtime": (npm, "@anthropic-ai/sandbox-runtime@0.0.84"),
    "pypi-mcp-proxy": (pip, "mcp-proxy==0.13.0", "uvloop", "httptools"),
    "fastmcp": (pip, "fastmcp==4.2.12", "uvloop", "httptools"),
}
# No build of these by their makers could be installed.
UNAVAILABLE = "@1mcp/agent", "agentgateway", "mcpproxy-go", "ToolHive", "mcp-mux"


def install():
    """Install what is not there yet. Returns a paragraph on what is there, and what is not."""
    present, absent = [], []
    PEERS.mkdir(parents=True, exist_ok=True)
    for name, (fill, *packages) in RECIPES.items():
        try:
            once(PEERS / name, fill, packages)
            present.append(packages[0])
        except (OSError, subprocess.CalledProcessError) as error:
            print(error, file=sys.stderr)
            absent.append(packages[0])
    return f"Installed: {', '.join(present)}. Not measured: {', '.join([*absent, *UNAVAILABLE])}."


def once(folder, fill, packages):
    stamp, recipe = folder / ".recipe", " ".join(packages)
    if stamp.exists() and stamp.read_text() == recipe:
        return
    print(f"Installing {recipe}", file=sys.stderr)
    shutil.rmtree(folder, ignore_errors=True)
    fill(folder, packages)
    stamp.write_text(recipe)
