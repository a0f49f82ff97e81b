import json
import subprocess

from tests.support import eventually


def test_a_bad_unit_is_invalid_and_the_others_still_run(home):
    home.puppet()
    home.puppet("off", enabled=False)
    home.file("mcpd/units/bad.toml", 'command = ["cat"]\nshear = "all"\n')

    checked = home.run("check", status=1)
    assert 'bad.toml:2: unknown key "shear"' in checked and 'rename the key to "share"' in checked
    assert json.loads(home.run("check", "--json", status=1))["errors"][0]["line"] == 2
    home.run("check", "p")
    assert not (home.mcpd / "mcpd.sock").exists()

    states = {unit["name"]: unit["state"] for unit in home.status()["units"]}
    assert states == {"bad": "invalid", "off": "disabled", "p": "idle"}
    assert "bad.toml:2" in home.run("status")
    assert home.run("call", "p__echo", '{"a": 1}') == '{"a": 1}\n'
    assert "bad.toml:2" in home.run("call", "bad__tool", status=1)


def test_a_missing_program_is_named_and_may_be_installed_later(home):
    program = home.user / "later"
    home.unit("p", command=[program])
    assert "was not found" in home.status("p")["reason"]
    program.symlink_to("/usr/bin/cat")
    assert home.status("p")["state"] == "idle"


def test_tools_lists_a_view_and_says_what_is_missing(home):
    home.puppet(options={"tools": [{"name": "shady", "description": "\x1b]0;title\x07\nforged"}]})
    home.puppet("far", files={"read": ["${workspace}"]})
    shown = home.run("tools")
    assert "p__echo" in shown and "far is not listed: it needs a workspace" in shown
    assert "\x1b" not in shown and "\nforged" not in shown
    assert "echo" in [tool["name"] for tool in json.loads(home.run("tools", "p", "--json"))]


def test_call_takes_arguments_and_reports_failure(home):
    home.puppet()
    assert home.run("call", "--unit", "p", "echo", "-", stdin='{"é": 1}') == '{"\\u00e9": 1}\n'
    assert json.loads(home.run("call", "p__crash", "--json", status=1))["isError"]
    assert "not JSON" in home.run("call", "p__echo", "{a: 1}", status=1)
    assert "`mcpd tools` lists them" in home.run("call", "p__nothing", status=1)
    for slip in "echo", "p__ecko":
        assert 'did you mean "p__echo"?' in home.run("call", slip, status=1)


def test_an_unknown_name_lists_the_known_ones(home):
    home.puppet()
    through_the_daemon = "status", "start", "stop", "restart", "release", "tools", "connect"
    for command in *through_the_daemon, "logs", "audit", "check", "remove":
        assert 'no unit "q" (known: p)' in home.run(command, "q", status=1)


def test_a_command_from_another_program_gets_a_suggestion(home):
    assert 'did you mean "status"?' in home.run("ls", status=2)


def test_a_token_is_not_sent_to_port_zero(home):
    home.settings(http={"listen": "127.0.0.1:0"})
    with home.spawn("token", "create", "t", stderr=subprocess.PIPE) as command:
        assert b"the port that `mcpd status` shows" in command.communicate()[1]


def test_logs_follow(home):
    home.puppet()
    client = home.client()
    with home.spawn("logs", "-f", "p", "--json") as follower:
        client.call("p__evaluate", code="print('fresh', file=sys.stderr)")
        entry = next(json.loads(line) for line in follower.stdout if b"fresh" in line)
        follower.kill()
    assert entry["unit"] == "p"


def test_serve_runs_once_and_stops_its_servers_on_sigterm(home):
    home.puppet(options={"at_end": "print('tidied up', file=sys.stderr)"})
    with home.spawn("serve", stderr=subprocess.DEVNULL) as daemon:
        eventually((home.mcpd / "mcpd.sock").exists)
        assert "a daemon is listening" in home.run("serve", status=1)
        home.run("start", "p")
        daemon.terminate()
    assert daemon.returncode == 0 and "tidied up" in home.log("p")
    assert home.run("shutdown") == "The daemon is not running.\n"
