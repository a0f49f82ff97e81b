"""What a trial finds, and what it takes to pass."""

import msgspec

MAX_QUESTIONS = 3


class Attempt(msgspec.Struct):
    """One way of running one server: directly, or through mcpd."""

    failures: list[str] = []
    is_silent: bool = False
    import_questions: int = 0
    elicitations: int = 0
    approvals: int = 0
    transcript: list[str] = []  # This has each command, call, question and answer.
    evidence: dict[str, str] = {}  # These are units and logs, by title.

    @property
    def questions(self):
        return self.import_questions + self.elicitations + self.approvals


class Result(msgspec.Struct):
    direct: Attempt
    through_mcpd: Attempt
    seconds: float = 0

    @property
    def works(self):
        """Without the direct run, there is no existing data and nothing to compare with."""
        return not self.direct.failures and not self.through_mcpd.failures


def shortfalls(results, *, may_fail):
    """Return the reasons why the survey fails."""
    broken = [name for name, each in results.items() if not each.works]
    attempts = {name: each.through_mcpd for name, each in results.items()}
    found = {
        "Not doing their job": broken if len(broken) > may_fail else [],
        "Failing in silence": [name for name, each in attempts.items() if each.is_silent],
        f"Needing more than {MAX_QUESTIONS} questions": [
            name for name, each in attempts.items() if each.questions > MAX_QUESTIONS
        ],
    }
    return [f"{reason}: {', '.join(names)}" for reason, names in found.items() if names]
