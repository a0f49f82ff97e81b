"""These tests run the presets that call a service, against mocks of those services."""

import base64
import json

import pytest

from tests.jobs.presets import KEY
from tests.jobs.presets.services import CALLS, HOSTED
from tests.support import text_of

PIXEL = base64.b64decode(
    "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mP8z8BQDwAEhQGAhKmMIQAAAABJRU5ErkJggg=="
)


@pytest.mark.parametrize("name", CALLS)
def test_a_local_server_sends_its_key_to_its_service(home, add, services, name):
    tool, arguments, host, header = CALLS[name]
    services.pages = {("api.tavily.com", "/search"): b'{"results": []}'}
    add(name)
    home.client(name).call(tool, **arguments)

    assert {request.host for request in services.requests} == {host}
    assert services.requests[-1].headers[header].removeprefix("Bearer ") == KEY
    assert home.status(name)["refused"] == []


@pytest.mark.parametrize("name", HOSTED)
def test_a_hosted_server_gets_its_key(home, add, services, name):
    host, path, header = HOSTED[name]
    add(name)
    assert text_of(home.client(name).call("hosted")) == "answered"

    sent = f"Bearer {KEY}" if header == "authorization" else KEY
    seen = {(each.host, each.path, each.headers[header]) for each in services.requests}
    assert seen == {(host, path, sent)}


def test_notion_is_kept_for_its_sign_in(add, services):
    assert "mcpd login notion" in add("notion")
    assert services.requests[0][:2] == ("mcp.notion.com", "/mcp")


def test_figma_saves_images_in_the_granted_folder(home, add, services):
    exports, fills = "figma-alpha-api.s3.us-west-2.amazonaws.com", "s3-alpha-sig.figma.com"
    exported = {"images": {"1:2": f"https://{exports}/a"}}
    filled = {"meta": {"images": {"ref": f"https://{fills}/b"}}}
    services.pages = {
        ("api.figma.com", "/v1/images/abc"): json.dumps(exported).encode(),
        ("api.figma.com", "/v1/files/abc/images"): json.dumps(filled).encode(),
        (exports, "/a"): PIXEL,
        (fills, "/b"): PIXEL,
    }
    folder = home.folder("user/assets")
    add("figma", "--write", folder)
    nodes = [
        {"nodeId": "1:2", "fileName": "a.png"},
        {"nodeId": "1:3", "fileName": "b.png", "imageRef": "ref"},
    ]
    home.client("figma").call("download_figma_images", fileKey="abc", nodes=nodes, localPath=".")

    assert {file.name: file.read_bytes() for file in folder.iterdir()} == {
        "a.png": PIXEL,
        "b.png": PIXEL,
    }
    assert {each.host for each in services.requests if KEY in str(each)} == {"api.figma.com"}


def test_the_commands_in_the_warning_move_a_unit(home, add_archived, services):
    add_archived("github")
    assert "create_issue" in home.client("github").names()

    for command in home.status("github")["archived"]["command"].split(" && "):
        home.run(*command.split()[1:], stdin=KEY)
    home.run("approve", "github")

    assert text_of(home.client("github").call("hosted")) == "answered"
    assert home.status("github")["archived"] is None
