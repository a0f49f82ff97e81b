"""The processes of one sandbox, seen through the sandbox's own /proc.

That /proc lists no other process, so nothing here has to search the machine's. Any process can
end at any moment, and is then left out.
"""

import contextlib
import os
import signal
import stat
from collections import Counter
from collections.abc import Iterator


class SandboxProcesses:
    def __init__(self, init: int) -> None:
        self.root = f"/proc/{init}/root"

    def folders(self) -> list[str]:
        """Return each process's folder in /proc."""
        proc = f"{self.root}/proc"
        return [f"{proc}/{name}" for name in _names_in(proc) if name.isdigit()]

    def deleted_files(self) -> dict[tuple[int, int], os.stat_result]:
        """Return the open files that have no name, such as memfds, by device and inode."""
        found = {}
        for folder in self.folders():
            for link in _descriptors(folder):
                with contextlib.suppress(OSError):
                    # Reading the link first avoids a stat on a filesystem that may not answer.
                    if os.readlink(link).endswith(" (deleted)"):
                        status = os.stat(link)
                        if stat.S_ISREG(status.st_mode) and status.st_nlink == 0:
                            found[status.st_dev, status.st_ino] = status
        return found

    def activity(self) -> Counter[str]:
        """Sum the counters of /proc/PID/io, and the CPU `ticks`. Both include ended children."""
        totals = Counter[str]()
        for folder in self.folders():
            with contextlib.suppress(OSError):
                with open(f"{folder}/stat", "rb") as file:
                    after_name = file.read().rpartition(b")")[2].split()
                totals["ticks"] += sum(map(int, after_name[11:15]))
                with open(f"{folder}/io") as file:
                    for line in file:
                        name, count = line.split(":")
                        totals[name] += int(count)
        return totals

    def pause(self) -> None:
        # The second round reaches the children that were forked during the first.
        self._signal_all(signal.SIGSTOP)
        self._signal_all(signal.SIGSTOP)

    def resume(self) -> None:
        self._signal_all(signal.SIGCONT)

    def _signal_all(self, number: int) -> None:
        for folder in self.folders():
            with contextlib.suppress(OSError):
                handle = os.open(folder, os.O_RDONLY | os.O_DIRECTORY)
                try:
                    signal.pidfd_send_signal(handle, number)
                finally:
                    os.close(handle)


def _descriptors(process: str) -> Iterator[str]:
    # The first thread has no descriptors once it has ended, so the next one is asked.
    for thread in _names_in(f"{process}/task"):
        folder = f"{process}/task/{thread}/fd"
        names = _names_in(folder)
        if names:
            yield from (f"{folder}/{name}" for name in names)
            return


def _names_in(folder: str) -> list[str]:
    try:
        return os.listdir(folder)
    except OSError:
        return []
