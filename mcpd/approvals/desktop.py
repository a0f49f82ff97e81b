"""Shows a request as a desktop notification, through org.freedesktop.Notifications.

Each notification has its own connection to the session bus. Only the program that showed the
notification can answer it. It offers a yes only if it shows the whole question, and has no risk.
"""

import contextlib
import html
from typing import Any

import trio
from jeepney import (
    DBusAddress,
    DBusErrorResponse,
    HeaderFields,
    MatchRule,
    Message,
    MessageType,
    message_bus,
    new_method_call,
)
from jeepney.io.trio import DBusConnection, open_dbus_connection

from mcpd.approvals.question import Answer, Question
from mcpd.base.errors import McpdError

ANSWER_TIMEOUT = 120  # Some desktops never say that a notification has left the screen.
_BUS_TIMEOUT = 2
_MAX_SHOWN = 1000
_SERVICE = "org.freedesktop.Notifications"
_NOTIFICATIONS = DBusAddress("/org/freedesktop/Notifications", _SERVICE, _SERVICE)
_LABELS: dict[Answer, str] = {"no": "No", "yes": "Yes", "always": "Always"}


async def ask(address: str, question: Question) -> Answer | None:
    """Return None if the notification was closed. Raises McpdError if it could not be shown."""
    try:
        with trio.fail_after(_BUS_TIMEOUT):
            bus = await open_dbus_connection(address)
        async with bus:
            return await _ask_on(bus, question)
    # jeepney raises the last two for an address or a login that it cannot use.
    except (
        OSError,
        DBusErrorResponse,
        trio.TooSlowError,
        trio.EndOfChannel,
        trio.BrokenResourceError,
        RuntimeError,
        ValueError,
    ) as error:
        raise McpdError(f"no notification can be shown: {error}") from error


async def _ask_on(bus: DBusConnection, question: Question) -> Answer | None:
    body, answers = _content(question)
    actions = [word for answer in answers for word in (answer, _LABELS[answer])]
    summary = f"mcpd: {question.unit} needs your answer"
    arguments: tuple[Any, ...]
    arguments = ("mcpd", 0, "dialog-question", summary, body, actions, {}, ANSWER_TIMEOUT * 1000)
    with trio.fail_after(_BUS_TIMEOUT):
        capabilities = await _call(bus, new_method_call(_NOTIFICATIONS, "GetCapabilities"))
        if "actions" not in capabilities.body[0]:
            raise McpdError("this desktop's notifications have no buttons")
        await _call(bus, message_bus.AddMatch(MatchRule(type="signal", interface=_SERVICE)))
    # If this step were cancelled, a notification could stay up with nobody to close it.
    with trio.fail_after(_BUS_TIMEOUT) as scope:
        scope.shield = True
        shown = await _call(
            bus, new_method_call(_NOTIFICATIONS, "Notify", "susssasa{sv}i", arguments)
        )
    try:
        with trio.move_on_after(ANSWER_TIMEOUT):
            return await _answer_to(bus, shown, answers)
        return None
    finally:
        close = new_method_call(_NOTIFICATIONS, "CloseNotification", "u", shown.body)
        with trio.move_on_after(_BUS_TIMEOUT) as scope, contextlib.suppress(OSError):
            scope.shield = True
            await bus.send(close)


def _content(question: Question) -> tuple[str, tuple[Answer, ...]]:
    text, answers = question.text, question.answers
    if question.risk or len(text) > _MAX_SHOWN:
        text = f"{text[:_MAX_SHOWN]}\nTo allow it, run `mcpd review {question.unit}` in a terminal."
        answers = ("no",)
    return html.escape(text, quote=False), answers


async def _call(bus: DBusConnection, call: Message) -> Message:
    serial = next(bus.outgoing_serial)
    await bus.send(call, serial=serial)
    while True:
        reply = await bus.receive()
        if reply.header.fields.get(HeaderFields.reply_serial) == serial:
            if reply.header.message_type is MessageType.error:
                raise DBusErrorResponse(reply)
            return reply


async def _answer_to(
    bus: DBusConnection, shown: Message, answers: tuple[Answer, ...]
) -> Answer | None:
    server = shown.header.fields[HeaderFields.sender]
    while True:
        signal = await bus.receive()
        fields = signal.header.fields
        if fields.get(HeaderFields.sender) != server or signal.body[:1] != shown.body:
            continue
        if fields.get(HeaderFields.member) == "NotificationClosed":
            return None
        for answer in answers:
            if fields.get(HeaderFields.member) == "ActionInvoked" and signal.body[1:] == (answer,):
                return answer
