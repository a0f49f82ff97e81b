"""Shows what is held back of a unit that has just been added, and offers the cure."""

from collections.abc import Callable

from mcpd.base.errors import McpdError
from mcpd.base.paths import Paths
from mcpd.config.editing.config_file import ConfigFile
from mcpd.manage import daemon_client, daemon_control
from mcpd.manage.interaction import Questions, Reporter


def changes_at_each_start(
    paths: Paths, name: str, start: Callable[[], object], reporter: Reporter
) -> bool:
    """Start the unit a second time, and return whether pins hold more of it than before."""
    [before] = daemon_control.status(paths, name).units
    daemon_client.control(paths, "relist", unit=name)
    try:
        start()
    except McpdError as error:
        reporter.warn(f"{name} started once, but not a second time: {error}")
        return False
    [after] = daemon_control.status(paths, name).units
    return after.held > before.held


def offer_review(
    paths: Paths, name: str, questions: Questions, reporter: Reporter, *, is_unstable: bool
) -> None:
    [status] = daemon_control.status(paths, name).units
    if not (status.held or status.flagged or status.pins_problem):
        return
    [review] = daemon_control.review(paths, name, "person")
    reporter.review(review)
    if is_unstable:
        _offer_to_unpin(paths, name, questions, reporter)
    elif status.held and questions.confirm("Approve the definitions above, so that they work?"):
        # The review also shows requests for grants, and this answer is not about those.
        daemon_control.approve(paths, name, (), digests=[item.digest for item in review.items])


def _offer_to_unpin(paths: Paths, name: str, questions: Questions, reporter: Reporter) -> None:
    reporter.warn(
        f"{name} changed the definitions above between two starts, so an approval will not last."
    )
    file = ConfigFile(paths.unit_file(name))
    if questions.confirm("Turn off its pins, so that clients get any later text unreviewed?"):
        file.assign(("tools", "pin"), False)
        file.save()
        daemon_client.reload_if_running(paths)
    else:
        reporter.warn(f"To use them, set `pin = false` in [tools] of {paths.unit_file(name)}.")
