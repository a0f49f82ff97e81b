"""Notifications on a real session bus, with a small notification server."""

import subprocess

import pytest
from jeepney import DBusAddress, HeaderFields, message_bus, new_method_return, new_signal
from jeepney.io.blocking import open_dbus_connection

from mcpd.approvals.desktop import _content
from mcpd.approvals.question import Question
from tests.secrets.test_secrets import BUS
from tests.support import failure_of, value_of

SERVICE = "org.freedesktop.Notifications"
EMITTER = DBusAddress("/org/freedesktop/Notifications", interface=SERVICE)
IDENT = 7


class Desktop:
    def __init__(self, bus):
        self.bus = bus
        bus.send_and_get_reply(message_bus.RequestName(SERVICE))

    def serve_until(self, member):
        """Answer calls, and return the arguments of the first with this name."""
        while True:
            call = self.bus.receive(timeout=20)
            name = call.header.fields.get(HeaderFields.member)
            if name == "GetCapabilities":
                self.bus.send(new_method_return(call, "as", (["actions", "body-markup"],)))
            elif name == "Notify":
                self.bus.send(new_method_return(call, "u", (IDENT,)))
            if name == member:
                return call.body


def press(bus, button, ident=IDENT):
    bus.send(new_signal(EMITTER, "ActionInvoked", "us", (ident, button)))


@pytest.fixture
def address(home):
    config = home.file("bus.conf", BUS.format(folder=home.root))
    command = ["dbus-daemon", f"--config-file={config}", "--print-address"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as bus:
        address = bus.stdout.readline().strip()
        home.environment["DBUS_SESSION_BUS_ADDRESS"] = address
        home.puppet("p", tools={"ask": ["echo"]})
        home.run("status")
        yield address
        bus.kill()


@pytest.fixture
def desktop(address):
    with open_dbus_connection(address) as bus:
        yield Desktop(bus)


def test_a_button_answers_and_markup_is_escaped(home, desktop):
    client = home.client("p")
    call = client.begin("echo", a="<b>&")
    *_, body, actions, _, _ = desktop.serve_until("Notify")
    assert "&lt;b&gt;&amp;" in body and actions == ["no", "No", "yes", "Yes"]
    press(desktop.bus, "yes")
    assert value_of(client.result(call)) == {"a": "<b>&"}


def test_only_its_own_notification_and_server_can_answer(home, address, desktop):
    client = home.client("p")
    call = client.begin("echo")
    desktop.serve_until("Notify")
    press(desktop.bus, "yes", IDENT + 1)
    with open_dbus_connection(address) as stranger:
        press(stranger, "yes")
        stranger.send_and_get_reply(message_bus.GetId())
    desktop.bus.send(new_signal(EMITTER, "NotificationClosed", "uu", (IDENT, 2)))
    assert "mcpd approve p" in failure_of(client.result(call))


def test_an_answer_in_a_terminal_closes_the_notification(home, desktop):
    client = home.client("p")
    call = client.begin("echo")
    desktop.serve_until("Notify")
    home.run("approve", "p", "--yes")
    assert desktop.serve_until("CloseNotification") == (IDENT,)
    assert value_of(client.result(call)) == {}


def test_a_bus_with_no_notification_server_is_nobody_to_ask(home, address):
    assert "nobody could be asked" in failure_of(home.client("p").call("echo"))


@pytest.mark.parametrize(("text", "risk"), [("x" * 2000, None), ("Allow?", "it holds keys")])
def test_a_risk_or_a_question_that_is_cut_has_no_yes(text, risk):
    body, answers = _content(Question("p", "read", "/x", text, key=1, risk=risk))
    assert answers == ("no",) and "mcpd review p" in body
