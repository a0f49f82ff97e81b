"""Fetches a secret's value from wherever its unit says."""

import functools
import os
import subprocess
from collections.abc import Callable
from pathlib import Path

import trio

from mcpd.config.references import expand
from mcpd.config.unit import Secret
from mcpd.confine.site import Site
from mcpd.secrets.store import MAX_SIZE, PATIENCE, SecretError, Store, clean


async def fetch(
    unit: str, name: str, secret: Secret, site: Site, note: Callable[[str], None]
) -> str:
    """`note` gets what a failed command printed. Raises SecretError."""
    expanded = functools.partial(expand, user=site.places.user, workspace=None)
    try:
        if secret.command:
            return clean(await _run(list(map(expanded, secret.command)), site, note))
        if secret.file:
            return clean(await _in_thread(_read, Path(expanded(secret.file))))
        return await _in_thread(Store(site.places).get, unit, name)
    except OSError as error:
        cause = f"{error.filename}: {error.strerror}; fix: correct [secrets.{name}]"
        raise SecretError(f"the secret {name} is missing: {cause}") from None
    except SecretError as error:
        raise SecretError(f"the secret {name} is missing: {error}") from None


_in_thread = functools.partial(trio.to_thread.run_sync, abandon_on_cancel=True)


def _read(file: Path) -> bytes:
    with file.open("rb") as stream:
        return stream.read(MAX_SIZE + 1)


async def _run(command: list[str], site: Site, note: Callable[[str], None]) -> bytes:
    """It is the user's own command, so it runs as the user would run it: outside any sandbox."""
    with trio.move_on_after(PATIENCE):
        done = await trio.run_process(
            command,
            stdin=subprocess.DEVNULL,
            capture_stdout=True,
            capture_stderr=True,
            check=False,
            cwd=site.user,
            env=os.environ | {"PATH": ":".join(site.search_path)},
        )
        if done.returncode == 0:
            return done.stdout
        note(done.stderr[-2000:].decode(errors="replace"))
        raise SecretError(f"its command ended with status {done.returncode}")
    raise SecretError(f"its command did not end within {PATIENCE} s")
