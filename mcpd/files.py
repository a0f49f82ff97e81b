"""Private, atomic writes."""

import os
import tempfile
from pathlib import Path


def private_folder(folder: Path) -> Path:
    """Create `folder` and any missing parents, each for this user only."""
    if not folder.is_dir():
        private_folder(folder.parent)
        folder.mkdir(mode=0o700, exist_ok=True)
    return folder


def replace(file: Path, content: bytes) -> None:
    """Write a file that only this user can read, so that a crash leaves the old or the new."""
    descriptor, draft = tempfile.mkstemp(dir=private_folder(file.parent), prefix=".draft-")
    try:
        with open(descriptor, "wb") as stream:
            stream.write(content)
            stream.flush()
            os.fsync(descriptor)
        os.replace(draft, file)
    except OSError:
        os.unlink(draft)
        raise
