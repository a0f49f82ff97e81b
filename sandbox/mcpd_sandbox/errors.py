"""The one error that this library raises."""


class SandboxError(Exception):
    """A sandbox could not be built, so nothing was run."""

    def __init__(self, cause: str, fix: str) -> None:
        super().__init__(f"{cause}; fix: {fix}")
        self.cause = cause
        self.fix = fix
