"""This module decides which capabilities mcpd declares, and what a client can be asked."""

from mcpd.protocol.messages import Fields, Json, get
from mcpd.protocol.revisions import APPS_EXTENSION, MODERN, TASKS_EXTENSION, ClientInfo, declares

ELICIT = "elicitation/create"
SAMPLE = "sampling/createMessage"
ROOTS = "roots/list"

# A server that is not opened for one client is told all that some client could do.
EVERYTHING: Json = {
    "elicitation": {"form": {}, "url": {}},
    "sampling": {"context": {}, "tools": {}},
    "roots": {"listChanged": True},
    "extensions": {APPS_EXTENSION: {"mimeTypes": ["text/html;profile=mcp-app"]}},
}
WITH_TASKS: Json = {"extensions": {TASKS_EXTENSION: {}}}


def deliverable(client: ClientInfo, *, apps: bool, modern_server: bool, own_roots: bool) -> Json:
    """Return the client's capabilities that mcpd can relay, and roots if mcpd has its own."""
    offered = client.capabilities
    declared = {k: offered[k] for k in ("elicitation", "sampling", "roots") if declares(offered, k)}
    if own_roots:
        declared.setdefault("roots", {})
    relayed = []
    if apps:
        relayed.append(APPS_EXTENSION)
    if modern_server and client.revision == MODERN:
        relayed.append(TASKS_EXTENSION)
    for name in relayed:
        if declares(offered, "extensions", name):
            declared.setdefault("extensions", {})[name] = offered["extensions"][name]
    return declared


def lacking(client: ClientInfo, method: str, params: Fields) -> str | None:
    """Return the capability that this question needs, if the client has not declared it."""
    needed: tuple[str, ...]
    if method == ELICIT:
        needed = ("elicitation", get(params, "mode", str) or "form")
        if needed[1] == "form" and client.capabilities.get("elicitation") == {}:
            return None
    elif method == SAMPLE:
        needed = ("sampling", "tools") if "tools" in params else ("sampling",)
    elif method == ROOTS:
        needed = ("roots",)
    else:
        return method
    return None if declares(client.capabilities, *needed) else ".".join(needed)
