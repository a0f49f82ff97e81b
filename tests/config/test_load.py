"""Every mistake in a file is named with its line, its cause and a fix."""

import pytest

from mcpd.base.paths import Paths
from mcpd.config.document import ConfigError
from mcpd.config.load import load_settings, load_unit

COMMAND = 'command = ["cat"]\n'
URL = 'url = "https://example.org/mcp"\n'


def problem_of(load, argument):
    with pytest.raises(ConfigError) as caught:
        load(argument)
    return caught.value.problems[0]


@pytest.mark.parametrize(
    ("text", "line", "cause", "fix"),
    [
        ("", 1, '"command" is missing', "add command"),
        ('command = "cat"', 1, "expected a list", '["program", "argument"]'),
        ("command = []", 1, "length", "program"),
        (COMMAND + 'args = ["x"]', 2, 'unknown key "args"', "into the command"),
        (COMMAND + "\n[files]\nraed = []", 4, 'unknown key "raed" in [files]', 'to "read"'),
        (COMMAND + 'read = ["/x"]', 2, "unknown key", "under [files]"),
        (COMMAND + '[files]\nread = [\n  "/a",\n  "b",\n]', 5, "not an absolute path", "~/"),
        (COMMAND + 'share = "some"', 2, "invalid choice", '"workspace"'),
        (COMMAND + "[limits]\ncall_timeout = 10", 3, "followed by ms, s", '"10m"'),
        (COMMAND + '[env]\nA = "${HOME}"', 3, "unknown reference ${HOME}", "${workspace}"),
        (COMMAND + '[env]\n"A B" = "c"', 3, "cannot name a variable", "A-Z"),
        (COMMAND + 'start = "always"\ncwd = "${workspace}"', 2, "needs a workspace", "remove"),
        (COMMAND + "description = “x”", 2, "not valid TOML", "U+201C"),
        (COMMAND + COMMAND, 2, "already exists", "keep one"),
        (URL + COMMAND, 2, "means nothing", "either url or command"),
        (URL + '[files]\nread = ["/x"]', 2, "means nothing", "does not run on this machine"),
        (URL + '[limits]\nmessage = "1M"\ncpu = 1.0', 4, '"cpu" means nothing', "remove"),
        (URL + 'type = "sse"', 2, "unknown key", "by itself"),
        (COMMAND + '[headers]\nA = "b"', 2, "only for a unit with a url", "remove"),
        ('url = "http://example.org/mcp"', 1, "only for this machine", "https://"),
        ('url = "file:///etc/passwd"', 1, "not an https URL", "https://"),
        ('url = "https://me:pw@example.org"', 1, "user name", "[headers]"),
        ('url = "https://${secret:A}/mcp"\n[secrets.A]', 1, "malformed", "https://"),
        (URL + '[headers]\nA = "${secret:B}"', 3, "not declared", "[secrets.B]"),
        (URL + '[headers]\nA = "b\\r\\nC: d"', 3, "control character", "one line"),
        (URL + '[headers]\nMcp-Session-Id = "1"', 3, "itself", "remove"),
        (URL + '[oauth]\nclient_id = "a"\nclient_secret = "b"', 4, "does not belong", "${secret:"),
        (URL + "[oauth]\nport = 80", 3, ">= 1024", "8976"),
        (URL + "[secrets.A]\nas_file = true", 3, "only for a unit with a command", "${secret:A}"),
    ],
)
def test_a_bad_unit_is_explained(tmp_path, text, line, cause, fix):
    (file := tmp_path / "unit.toml").write_text(text)
    problem = problem_of(load_unit, file)
    assert (problem.file, problem.line) == (file, line)
    assert cause in problem.cause and fix in problem.fix


def test_a_remote_unit_passes_check(home):
    home.unit(
        "hosted",
        url="https://example.org/mcp?key=${secret:KEY}",
        headers={"X-Team": "blue ${secret:KEY}"},
        oauth={"client_id": "me", "client_secret": "${secret:KEY}", "scopes": ["a"], "port": 8976},
        secrets={"KEY": {"command": ["echo", "k"], "lifetime": "1h"}},
    )
    assert "Valid units: 1 of 1" in home.run("check")


def test_a_file_with_a_bom_and_crlf_reads_like_a_clean_one(tmp_path):
    text = COMMAND + '[env]\nPORT = 80\nNOTE = """a\nb"""\n[limits]\nmessage = "2 MiB"\n'
    (clean := tmp_path / "clean.toml").write_text(text)
    (saved := tmp_path / "saved.toml").write_text(text, encoding="utf-8-sig", newline="\r\n")
    assert load_unit(saved)[0] == load_unit(clean)[0]
    assert load_unit(saved)[0].limits.message == 2 << 20


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("a__b", COMMAND.encode(), "cannot name a unit"),
        ("wide", COMMAND.encode("utf-16"), "not UTF-8"),
        ("huge", b"#" * (1 << 20), "at most 256 KiB"),
        ("deep", b"a = " + b"[" * 50_000, "not valid TOML"),
    ],
    ids=lambda value: value[:4],
)
def test_an_unreadable_file_is_explained(tmp_path, name, content, cause):
    (file := tmp_path / f"{name}.toml").write_bytes(content)
    assert cause in problem_of(load_unit, file).cause


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ('[http]\nlisten = "0.0.0.0:8931"', "not a loopback address"),
        ('[http]\nauth = "none"', "invalid choice"),
        ('[profiles.a]\nunit = ["x"]', 'unknown key "unit"'),
    ],
)
def test_bad_settings_are_explained(tmp_path, text, cause):
    (tmp_path / "mcpd.toml").write_text(text)
    problem = problem_of(load_settings, Paths.find(str(tmp_path)))
    assert problem.line == 2 and cause in problem.cause
