"""This server runs on any 1.x release of the Python SDK."""

from mcp.server.fastmcp import FastMCP

server = FastMCP("old")


@server.tool()
def shout(text: str) -> str:
    return text.upper()


server.run()
