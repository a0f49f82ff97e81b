"""Fetches a secret's value from wherever its unit says."""

import contextlib
import functools
import os
import subprocess
from collections.abc import Callable
from pathlib import Path
from typing import IO

import trio

from mcpd.config.references import expand
from mcpd.config.unit import Secret
from mcpd.confine.site import Site
from mcpd.places import SHELL_VARIABLES
from mcpd.secrets.store import MAX_SIZE, PATIENCE, SecretError, Store, clean
from mcpd.wire import Wire
from mcpd_sandbox.spawn import Process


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
    # The same, whoever started this process, so that what works once works under a host too.
    environment = {name: os.environ[name] for name in SHELL_VARIABLES if name in os.environ}
    environment |= {
        "HOME": str(site.places.user),
        "LANG": "C.UTF-8",
        "PATH": ":".join(site.search_path),
    }
    output, errors = bytearray(), bytearray()
    with contextlib.ExitStack() as cleanup, trio.move_on_after(PATIENCE) as patience:
        # From this thread, which lives as long as the daemon: the signal follows the thread.
        child = subprocess.Popen(  # noqa: ASYNC220
            ["setpriv", "--pdeathsig", "KILL", "--", *command],
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            cwd=site.user,
            env=environment,
        )
        cleanup.enter_context(child)
        cleanup.callback(child.kill)

        def collect(stream: IO[bytes] | None, into: bytearray) -> Wire:
            def take(chunk: bytes) -> None:
                into.extend(chunk[: MAX_SIZE + 1 - len(into)])
                if len(output) > MAX_SIZE:
                    patience.cancel()

            assert stream
            os.set_blocking(stream.fileno(), False)
            return cleanup.enter_context(Wire(stream.fileno(), take))

        wires = collect(child.stdout, output), collect(child.stderr, errors)
        # Its end counts, not that of its output: it may leave an agent running.
        status = await cleanup.enter_context(contextlib.closing(Process(child.pid))).status()
        for wire in wires * 2:
            wire.read()
        if status:
            note(errors.decode(errors="replace"))
            raise SecretError(f"its command ended with status {status}")
    if patience.cancelled_caught and len(output) <= MAX_SIZE:
        raise SecretError(f"its command did not end within {PATIENCE} s")
    return bytes(output)
