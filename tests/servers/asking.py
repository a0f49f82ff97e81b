"""This server uses the official SDK. Its tool elicits, samples and lists roots, in either era."""

from typing import Annotated

from mcp.server.mcpserver import Elicit, ListRoots, MCPServer, Resolve, Sample
from mcp.types import CreateMessageResult, ListRootsResult, SamplingMessage, TextContent
from pydantic import BaseModel

server = MCPServer("asking")


class Choice(BaseModel):
    branch: str


def choose() -> Elicit[Choice]:
    return Elicit("Branch?", Choice)


def sample() -> Sample:
    turn = SamplingMessage(role="user", content=TextContent(type="text", text="Title?"))
    return Sample([turn], max_tokens=10)


def roots() -> ListRoots:
    return ListRoots()


@server.tool()
def ask(
    choice: Annotated[Choice, Resolve(choose)],
    title: Annotated[CreateMessageResult, Resolve(sample)],
    folders: Annotated[ListRootsResult, Resolve(roots)],
) -> str:
    return f"{choice.branch} {title.content.text} {folders.roots[0].uri}"


server.run()
