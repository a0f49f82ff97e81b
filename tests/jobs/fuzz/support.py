"""The fuzz targets share these helpers."""

import atexit
import functools
import shutil
import tempfile
from pathlib import Path

TARGETS = {}


def target(*seeds):
    """Register a function of bytes. It may raise only if the product is wrong."""

    def register(function):
        TARGETS[function.__name__] = (
            function,
            [s if type(s) is bytes else s.encode() for s in seeds],
        )
        return function

    return register


def pieces(data):
    """Split the input into chunks, whose size depends on the input."""
    size = 1 + sum(data[-2:]) % 40
    return [data[at : at + size] for at in range(0, len(data), size)]


def text_of(data):
    return data.decode(errors="replace")


@functools.cache
def scratch():
    folder = Path(tempfile.mkdtemp(prefix="mcpd-fuzz-"))
    atexit.register(shutil.rmtree, folder)
    return folder


def written(name, data):
    (file := scratch() / name).write_bytes(data)
    return file
