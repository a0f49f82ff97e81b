"""The official clients, through one `mcpd connect`, to published servers in their sandboxes."""

import json
import shutil
import subprocess
import sys

import pytest
from mcp import Client, StdioServerParameters, types

from tests.support import CACHE, LEGACY, MODERN, SERVERS, text_of

MODES = {LEGACY: "legacy", MODERN: "auto"}


def connect(home):
    return {"command": home.program, "args": ["connect"], "env": home.environment}


@pytest.fixture
def calls(home):
    """A call to each of five real servers, with a word that its answer must hold."""
    node, python = CACHE / "node/node_modules/.bin", CACHE / "python-servers/bin"
    note, repo = home.file("user/notes/todo.txt", "buy milk"), home.folder("user/repo")
    subprocess.run(["git", "init", "--quiet", "--initial-branch", "trunk", repo], check=True)
    home.environment["PATH"] += ":" + shutil.which("node").removesuffix("/node")
    home.unit(
        "files", command=[node / "mcp-server-filesystem", "~/notes"], files={"read": ["~/notes"]}
    )
    home.unit(
        "memory", command=[node / "mcp-server-memory"], env={"MEMORY_FILE_PATH": "/mcpd/home/m"}
    )
    home.unit("everything", command=[node / "mcp-server-everything"])
    home.unit("time", command=[python / "mcp-server-time"])
    home.unit("git", command=[python / "mcp-server-git"], files={"read": [repo]})
    home.run("check")
    for unit in "files", "memory", "everything", "time", "git":
        home.run("call", f"{unit}__absent", status=1)  # waits for its catalogue, however slow
    entity = {"name": "Ada", "entityType": "person", "observations": []}
    return [
        ("files__read_text_file", {"path": str(note)}, "buy milk"),
        ("memory__create_entities", {"entities": [entity]}, "Ada"),
        ("everything__get-sum", {"a": 20, "b": 22}, "42"),
        ("time__get_current_time", {"timezone": "Asia/Tokyo"}, "+09:00"),
        ("git__git_status", {"repo_path": str(repo)}, "trunk"),
    ]


@pytest.mark.parametrize("era", MODES)
async def test_the_python_client_uses_five_real_servers(home, calls, era):
    async with Client(StdioServerParameters(**connect(home)), mode=MODES[era]) as client:
        assert client.protocol_version == era
        listed = {tool.name for tool in (await client.list_tools()).tools}
        for name, arguments, expected in calls:
            result = await client.call_tool(name, arguments)
            assert name in listed and not result.is_error and expected in result.content[0].text
        [resource, *_] = (await client.list_resources()).resources
        assert (await client.read_resource(resource.uri)).contents
        assert (await client.get_prompt("everything__simple-prompt")).messages


def test_the_typescript_client_uses_five_real_servers(home, calls):
    calls.append(("everything__trigger-elicitation-request", {}, "declined"))
    job = {"packages": str(CACHE / "node"), "server": connect(home), "calls": calls}
    command = ["node", SERVERS / "client.mjs"]
    seen = json.loads(subprocess.check_output(command, input=json.dumps(job), text=True))
    for (name, _, expected), result in zip(calls, seen["results"], strict=True):
        assert name in seen["tools"] and expected in text_of(result)


@pytest.mark.parametrize("transport", ["stdio", "http"])
@pytest.mark.parametrize("server", ["legacy", "modern"])
@pytest.mark.parametrize("era", MODES)
async def test_questions_cross_every_pairing_of_eras(home, era, server, transport):
    project = home.folder("user/project")
    command = [sys.executable, SERVERS / "asking.py"]
    # This Python looks for modules in the checkout, which would cause a question of mcpd's own.
    home.unit("asking", command=command, protocol=server, files={"read": [project, CACHE.parent]})
    home.settings(http={"listen": "127.0.0.1:0", "auth": "same-user"})
    url = home.status()["daemon"]["http"]

    async def elicit(context, params):
        assert params.message == "[asking] Branch?"
        return types.ElicitResult(action="accept", content={"branch": "main"})

    async def sample(context, params):
        content = types.TextContent(type="text", text="Fix")
        return types.CreateMessageResult(role="assistant", content=content, model="m")

    async def list_roots(context):
        return types.ListRootsResult(roots=[types.Root(uri=home.user.as_uri())])

    async with Client(
        url if transport == "http" else StdioServerParameters(**connect(home)),
        mode=MODES[era],
        elicitation_callback=elicit,
        sampling_callback=sample,
        list_roots_callback=list_roots,
    ) as client:
        assert client.protocol_version == era
        result = await client.call_tool("asking__ask")
        assert result.content[0].text == f"main Fix {project.as_uri()}"
