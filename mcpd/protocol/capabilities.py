"""Which client capabilities mcpd declares to servers, and which questions a host can take."""

from mcpd.protocol.messages import Fields, Json, get
from mcpd.protocol.revisions import APPS_EXTENSION, MODERN, TASKS_EXTENSION, ClientInfo, declares

ELICIT = "elicitation/create"
SAMPLE = "sampling/createMessage"
ROOTS = "roots/list"

# For a server that is not opened on behalf of one host: all that some host could deliver.
EVERYTHING: Json = {
    "elicitation": {"form": {}, "url": {}},
    "sampling": {"context": {}, "tools": {}},
    "roots": {"listChanged": True},
    "extensions": {APPS_EXTENSION: {"mimeTypes": ["text/html;profile=mcp-app"]}},
}
WITH_TASKS: Json = {"extensions": {TASKS_EXTENSION: {}}}


def deliverable(client: ClientInfo, *, apps: bool, modern_server: bool, own_roots: bool) -> Json:
    """The part of a host's capabilities that mcpd can carry, plus roots if mcpd has some."""
    offered = client.capabilities
    declared = {k: offered[k] for k in ("elicitation", "sampling", "roots") if declares(offered, k)}
    if own_roots:
        declared.setdefault("roots", {})
    carried = {
        APPS_EXTENSION: apps,
        TASKS_EXTENSION: modern_server and client.revision == MODERN,
    }
    if extensions := {
        name: offered["extensions"][name]
        for name, routed in carried.items()
        if routed and declares(offered, "extensions", name)
    }:
        declared["extensions"] = extensions
    return declared


def lacking(client: ClientInfo, method: str, params: Fields) -> str | None:
    """The capability that a host would need for this question and has not declared."""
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
