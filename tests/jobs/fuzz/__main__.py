"""This runs coverage-guided fuzzing: python -m tests.jobs.fuzz [--seconds N] [TARGET...]"""

import argparse
import importlib
import os
import re
import subprocess
import sys
import tempfile
from pathlib import Path

import atheris

from tests.jobs.fuzz.support import TARGETS
from tests.support import CACHE, ROOT

FINDINGS = CACHE / "fuzz"
# Mutation alone would be slow to find these words.
WORDS = [b"null", b"true", b"[]", b"{}", b'""', b"\\u0000", b"\\ud800", b"1e999", b"9" * 64]
WORDS += [b"[" * 64, b"\r\n", b"${", "²".encode(), b"nan"]


def load_targets():
    for module in "protocol", "config", "confinement":
        importlib.import_module(f"tests.jobs.fuzz.{module}")


def fuzz_here(name, *arguments):
    """This function ends the process."""
    with atheris.instrument_imports(include=["mcpd", "mcpd_sandbox", "tomlkit", "dnslib", "h11"]):
        load_targets()
    atheris.Setup([name, *arguments], TARGETS[name][0])
    atheris.Fuzz()


def fuzz(name, seconds, seed):
    """Return whether the target passed."""
    with tempfile.TemporaryDirectory(prefix="mcpd-fuzz-") as folder:
        (corpus := Path(folder, "corpus")).mkdir()
        for number, data in enumerate(TARGETS[name][1]):
            (corpus / str(number)).write_bytes(data)
        spelled = ("".join(f"\\x{byte:02x}" for byte in word) for word in WORDS)
        (words := Path(folder, "words")).write_text("".join(f'"{each}"\n' for each in spelled))
        flags = {"max_total_time": seconds, "seed": seed, "dict": words, "max_len": 8192}
        flags |= {"timeout": 20, "rss_limit_mb": 1024, "artifact_prefix": FINDINGS / f"{name}-"}
        arguments = [name, corpus, *(f"-{flag}={value}" for flag, value in flags.items())]
        done = subprocess.run(
            [sys.executable, "-m", "tests.jobs.fuzz", "--here", *arguments],
            cwd=ROOT,
            env={"HOME": folder, "TMPDIR": folder, "PATH": os.defpath},
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            errors="replace",
            check=False,
        )
    if done.returncode == 0 and (end := re.search(r"#(\d+)\s+DONE +cov: (\d+)", done.stdout)):
        print(f"{name}: {int(end[1]):,} inputs, {end[2]} edges", flush=True)
        return True
    said = [line[:300] for line in done.stdout.splitlines() if not line.startswith(("#", "INFO"))]
    print(f"{name}: FAILED", *said[-30:], sep="\n    ", flush=True)
    return False


def main():
    if sys.argv[1:2] == ["--here"]:
        fuzz_here(*sys.argv[2:])
    load_targets()
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("targets", nargs="*", help=", ".join(TARGETS))
    parser.add_argument("--seconds", type=int, default=30, help="for each target")
    parser.add_argument("--seed", type=int, default=1)
    options = parser.parse_args()
    if unknown := set(options.targets) - TARGETS.keys():
        parser.error(f"no such target: {', '.join(unknown)}")
    FINDINGS.mkdir(parents=True, exist_ok=True)
    held = [fuzz(name, options.seconds, options.seed) for name in options.targets or TARGETS]
    sys.exit(not all(held))


main()
