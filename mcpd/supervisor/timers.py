"""The two clocks on an instance: for its calls, and for its silence."""

import math

import trio

from mcpd.supervisor.instance import Instance


async def enforce_deadlines(instance: Instance) -> None:
    """One timer serves all requests: they share a timeout, so no new one can be due sooner."""
    timeout = instance.limits.call_timeout
    cause = f"it did not answer within call_timeout ({timeout:g} s)"
    while True:
        now = trio.current_time()
        wake = now + timeout
        for upstream_id, waiter in list(instance.waiters.items()):
            deadline = math.inf if waiter.holds else waiter.last_sign + timeout
            if deadline > now:
                wake = min(wake, deadline)
            elif upstream_id in instance.waiters:
                instance.cancel(upstream_id, "timed out")
                waiter.on_failure(cause)
        await trio.sleep_until(wake)


async def watch_for_hangs(instance: Instance) -> None:
    """A busy server may answer nothing, not even a ping, so it gets a whole call_timeout."""
    timeout = instance.limits.call_timeout
    while True:
        while (since := instance.doubted_since) is None:
            await instance.doubts.park()
        check = (
            instance.begin("server/discover", {}, {})
            if instance.is_modern
            else instance.begin("ping", {})
        )
        check.holds = 1
        patience = min(timeout, instance.limits.start_timeout)
        with trio.move_on_at(max(since + timeout, trio.current_time() + patience)):
            await check.done.wait()
        instance.waiters.pop(check.upstream_id, None)
        is_asking = any(each.holds and each.may_ask for each in instance.waiters.values())
        if instance.doubted_since == since and not is_asking:
            how = "stopped reading its input" if instance.outbox.backlog else "hung"
            silence = f"nothing came from it for {trio.current_time() - since:.0f} s"
            cause = f"it {how}: {silence}, not even an answer to a check"
            instance.close(instance.blame_for_silence, cause)
        instance.doubted_since = None
