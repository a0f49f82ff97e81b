"""This validates [method, message] pairs from stdin against the types of the installed 1.x SDK."""

import json
import sys

from mcp import types

RESULTS = {
    "initialize": types.InitializeResult,
    "tools/list": types.ListToolsResult,
    "tools/call": types.CallToolResult,
    "prompts/list": types.ListPromptsResult,
    "prompts/get": types.GetPromptResult,
    "resources/list": types.ListResourcesResult,
    "resources/templates/list": types.ListResourceTemplatesResult,
    "resources/read": types.ReadResourceResult,
    "completion/complete": types.CompleteResult,
}

for method, message in json.load(sys.stdin):
    types.JSONRPCMessage.model_validate(message)
    if "result" in message:
        RESULTS.get(method, types.Result).model_validate(message["result"])
    elif "method" in message:
        kind = types.ServerRequest if "id" in message else types.ServerNotification
        kind.model_validate({key: message[key] for key in message.keys() & {"method", "params"}})
print(types.LATEST_PROTOCOL_VERSION)
