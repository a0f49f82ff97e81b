"""The two timers of an instance: one for overdue requests, and one for a server that has hung."""

import trio

from mcpd.supervisor.instance import Instance


async def enforce_deadlines(instance: Instance) -> None:
    """One timer serves all requests. They share a timeout, so a new one is never due sooner."""
    while True:
        await trio.sleep_until(instance.fail_overdue())


async def watch_for_hangs(instance: Instance) -> None:
    """When a request is given up, check that the server still answers, and close it if not.

    A busy server may not even answer a ping, so it may be silent for a whole call_timeout.
    """
    limits = instance.limits
    while True:
        silent_since = await instance.wait_for_silence()
        if instance.is_modern:
            check = instance.begin("server/discover", {}, {})
        else:
            check = instance.begin("ping", {})
        check.holds = 1  # This function times the check itself.
        earliest = trio.current_time() + min(limits.call_timeout, limits.start_timeout)
        deadline = max(earliest, silent_since + limits.call_timeout)
        with trio.move_on_at(deadline) as scope, instance.timed(scope):
            await check.done.wait()
        instance.forget(check.upstream_id)

        is_asking_user = any(each.holds and each.may_ask for each in instance.open_requests)
        if instance.silent_since == silent_since and not is_asking_user:
            instance.close(instance.silence_kind, _describe_hang(instance, silent_since))
        instance.silent_since = None


def _describe_hang(instance: Instance, silent_since: float) -> str:
    fault = "stopped reading its input" if instance.outbox.backlog else "hung"
    seconds = trio.current_time() - silent_since
    return f"it {fault}: nothing came from it for {seconds:.0f} s, not even an answer to a check"
