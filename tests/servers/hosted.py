"""This server uses the official SDK, and listens on loopback: hosted.py PORT TRANSPORT."""

import os
import socket
import sys
from typing import Annotated

import anyio
import uvicorn
from mcp.server.mcpserver import Context, Elicit, MCPServer, Resolve
from pydantic import BaseModel, Field

server = MCPServer("hosted", log_level="ERROR")


class Choice(BaseModel):
    branch: str


def choose() -> Elicit[Choice]:
    return Elicit("Branch?", Choice)


@server.tool()
def ask(choice: Annotated[Choice, Resolve(choose)]) -> str:
    return choice.branch


@server.tool()
def locate(region: Annotated[str, Field(json_schema_extra={"x-mcp-header": "Region"})]) -> str:
    return f"{region} {os.getpid()}"


@server.tool()
async def linger(context: Context) -> str:
    await context.report_progress(1)
    await anyio.sleep_forever()


port, transport = int(sys.argv[1]), sys.argv[2]
listener = socket.create_server(("127.0.0.1", port), reuse_port=True)
print("listening", flush=True)
app = server.sse_app(sse_path="/mcp") if transport == "sse" else server.streamable_http_app()
uvicorn.Server(uvicorn.Config(app, log_level="critical")).run([listener])
