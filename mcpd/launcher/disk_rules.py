"""Decides when a sandbox has taken too much of a disk. All amounts are bytes.

1. Each disk has a reserve. Only what a sandbox takes out of the reserve is held against it, so
   a server is not blamed for what it stored while there was room.
2. A sandbox is stopped once it has taken a good part of the reserve and is still taking space.
   One that writes little, or nothing, goes on however full the disk is.
3. A home may exceed its cap as long as it does not grow, so that its server can still read it
   and clear it.
"""

from dataclasses import dataclass

SLACK = 1 << 20  # Less growth than this never stops a server.
_MAX_RESERVE = 512 << 20
_DISK_RATE = 8 << 30  # This is twice what a fast writer adds in a second.
_HOME_RATE = 1 << 30  # A home may pass its cap by a little, so it is read less often.
_MIN_DISK_INTERVAL = 0.005
_MIN_HOME_INTERVAL = 0.05
_MAX_INTERVAL = 10
_ROOM_THAT_POLLING_COVERS = 2 << 30


def reserve_of(capacity: int) -> int:
    return min(capacity // 3, _MAX_RESERVE)


@dataclass
class DiskAccount:
    """What one sandbox has taken of one disk's reserve."""

    reserve: int
    room: int  # This is the most that has been free since the last measurement.
    taken: int = 0

    def needs_measuring(self, room: int) -> bool:
        if room < self.reserve:
            return self.room - room > max(room // 8, SLACK // 4)
        return self.room - room > room // 4

    def charge(self, room: int, growth: int) -> bool:
        """Record the growth since the last measurement. Return whether the sandbox must stop."""
        fall = self.room - room
        above_reserve = max(0, self.room - self.reserve)
        self.room = room
        if room >= self.reserve:
            self.taken = 0
            return False
        self.taken = max(0, self.taken + min(growth, fall) - above_reserve)
        is_still_taking = fall > 0 and growth >= fall // 8
        return is_still_taking and self.taken > max(room // 8, SLACK)


def home_ceiling(cap: int, smallest_size: int) -> int:
    """Return the size past which a home stops its server. The smallest size is of this run."""
    return max(cap, smallest_size + SLACK)


def poll_interval(room: int, home_room: int | None) -> float:
    """Return the seconds until the next reading of the free space."""
    interval = max(room / _DISK_RATE, _MIN_DISK_INTERVAL)
    if home_room is not None:
        interval = min(interval, max(home_room / _HOME_RATE, _MIN_HOME_INTERVAL))
    return min(interval, _MAX_INTERVAL)


def file_size_limit(account: DiskAccount, home_room: int, largest_file: int) -> int | None:
    """Return a limit that lets a file grow just far enough for its server to be stopped.

    With much room there is none, since it would also refuse large sparse files and memfds.
    """
    disk_room = max(account.room - account.reserve // 2, account.room // 4)
    growth = min(disk_room, home_room + SLACK)
    if growth > _ROOM_THAT_POLLING_COVERS:
        return None
    return largest_file + max(growth, SLACK)
