"""The daemon's replies to control requests. The daemon and the commands both import this module.

1. `--json` prints these structs, so their JSON names are a public interface. Fields may be added,
   but never renamed or removed.
2. After an upgrade, the daemon may be older than the command. So a new field needs a default.
3. Code decides by `state` and `code`. The other texts are only for people to read.
"""

from collections.abc import Mapping, Sequence
from typing import Any, Literal, Self

from msgspec import Struct, field

from mcpd.base.errors import McpdError

UnitState = Literal[
    "quarantined",
    "invalid",
    "signed-out",
    "backoff",
    "running",
    "starting",
    "stopped",
    "idle",
    "disabled",
]
ReviewState = Literal["changed", "new", "withdrawn", "flagged"]


class ErrorReport(Struct):
    """An McpdError as it crosses the socket."""

    code: str  # a value of Code; a newer daemon may send one that the command does not know
    cause: str
    fix: str

    @classmethod
    def of(cls, error: McpdError) -> Self:
        return cls(error.code, error.cause, error.fix)


class DaemonStatus(Struct, kw_only=True):
    pid: int
    version: str
    socket: str
    cgroup: str | None = None
    limits: Literal["kernel", "watchdog"]  # what enforces the limits
    cpu_limited: bool = False
    clients: int = field(name="hosts")
    since: float
    time: float  # when this report was made
    http: str | None = None  # the URL of the HTTP endpoint
    problems: Sequence[str] = ()  # with the settings or the HTTP endpoint
    causes: Sequence[ErrorReport] = ()  # the same problems, with their codes


class InstanceStatus(Struct, kw_only=True):
    pid: int | None = None  # a remote server has none
    revision: str | None = None  # of MCP; it is None until the server is ready
    shared: bool
    clients: int = field(name="hosts")
    calls: int
    memory: int | None = None  # bytes
    workspace: str | None = None


class Latency(Struct):
    """A histogram of the time that calls took."""

    bounds: Sequence[float]  # the upper bound of each bucket, in seconds
    counts: Sequence[int]  # the last count is of the calls above every bound
    seconds: float  # the total


class Incident(Struct):
    time: str
    text: str


class Advice(Struct):
    """Something that the user should know, and the command that deals with it."""

    text: str
    command: str | None = None


class UnitStatus(Struct, kw_only=True):
    name: str
    description: str = ""
    file: str
    state: UnitState
    since: float  # when the state last changed
    reason: str | None = None  # why the unit is in this state
    causes: Sequence[ErrorReport] = ()  # why it is "invalid" or "signed-out"
    held: int = 0  # definitions that wait for approval
    flagged: int = 0  # definitions that are in use and look suspicious
    requests: int = 0  # requests that wait for the user's answer
    pins_problem: ErrorReport | None = None
    memory: int | None = None  # bytes, of the largest instance
    memory_limit: int | None = None  # bytes, for each instance
    calls: int = 0
    errors: int = 0
    restarts: int = 0
    outcomes: Mapping[str, int] = {}  # the number of calls with each outcome
    latency: Latency
    sent: int = 0  # bytes of arguments
    received: int = 0  # bytes of results
    stderr: Sequence[str] = ()  # the server's last lines before it failed
    broken_edit: str | None = None  # what is wrong with the file, while an older version runs
    left_out: Sequence[str] = ()  # malformed items and fields that clients do not get
    incidents: Sequence[Incident] = ()
    refused: Sequence[Advice] = ()  # what the sandbox blocked
    archived: Advice | None = None  # the unit's server is no longer maintained
    instances: Sequence[InstanceStatus] = ()


class StatusReply(Struct):
    daemon: DaemonStatus
    units: Sequence[UnitStatus]


class ShutdownReply(Struct):
    daemon: DaemonStatus


class DefinitionId(Struct):
    """One version of a tool, a prompt or a server's instructions."""

    kind: str
    name: str
    digest: str


class ReviewItem(DefinitionId):
    state: ReviewState
    findings: Sequence[str]
    approved: Any  # the JSON of the version that was approved earlier, or None
    offered: Any  # the JSON of this version


class WaitingRequest(Struct, kw_only=True):
    """A question for the user that has no answer yet."""

    id: str
    unit: str
    kind: str  # "read", "write", "host", "rule" or "trifecta"
    subject: str  # the path, the host or the tool
    text: str  # the whole question
    answers: Sequence[str]  # "no", "yes", and "always" if that can be written to the unit
    risk: str | None = None  # if there is one, only a terminal can allow the request
    since: float
    is_blocking: bool  # a server or a call waits for the answer now


class AnsweredRequest(Struct):
    request: WaitingRequest
    answer: str


class RequestsReply(Struct):
    requests: Sequence[WaitingRequest]


class AnswerReply(Struct):
    answered: Sequence[AnsweredRequest]


class UnitReview(Struct):
    name: str
    problem: str | None  # why the review may be incomplete
    items: Sequence[ReviewItem]
    error: ErrorReport | None = None  # the same problem, with its code
    requests: Sequence[WaitingRequest] = ()


class ReviewReply(Struct):
    units: Sequence[UnitReview]


class ApprovalReply(Struct):
    approved: Sequence[DefinitionId]
    held: Sequence[DefinitionId]  # what still waits for approval
    answered: Sequence[AnsweredRequest] = ()
    risky: Sequence[WaitingRequest] = ()  # these were left out, for want of a terminal
