from hypothesis import given
from hypothesis import strategies as st

from mcpd.config.unit import Restart
from mcpd.supervisor.machine import Backoff, Crashed, Quarantined, Signal, Startable, Stopped, step

POLICY = Restart(burst=4, window=60, delay=1, max_delay=5)
CRASH = Crashed("it exited")


def test_a_crash_loop_backs_off_and_then_stays_down():
    state, starts = Startable(), [0]
    while isinstance(state := step(POLICY, state, CRASH, starts[-1]), Backoff):
        assert step(POLICY, state, Signal.TICK, state.until - 0.1) == state
        starts.append(state.until)
        state = step(POLICY, state, Signal.TICK, state.until)
    assert starts == [0, 1, 3, 7, 12]
    assert isinstance(state, Quarantined)


def test_crashes_outside_the_window_are_forgotten():
    state = Startable()
    for now in range(0, 6000, 61):
        state = step(POLICY, state, CRASH, now)
        assert state.until == now + 1


@given(st.lists(st.tuples(st.sampled_from([CRASH, CRASH, CRASH, *Signal]), st.floats(0, 10))))
def test_only_the_user_ends_a_quarantine_or_a_stop(events):
    state, now = Startable(), 0
    for event, pause in events:
        before, now = state, now + pause
        state = step(POLICY, before, event, now)
        if isinstance(before, Quarantined):
            assert state == (Startable() if event is Signal.RELEASE else before)
        elif isinstance(before, Stopped):
            assert state == (Startable() if event is Signal.START else before)
        elif isinstance(state, Backoff):
            assert len(state.crashes) <= POLICY.burst and state.until <= now + POLICY.max_delay
