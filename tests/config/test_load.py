"""Every mistake in a file is named with its line, its cause and a fix."""

import pytest

from mcpd.config.document import Invalid
from mcpd.config.load import load_settings, load_unit
from mcpd.places import Places

COMMAND = 'command = ["cat"]\n'


def problem_of(load, argument):
    with pytest.raises(Invalid) as caught:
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
    ],
)
def test_a_bad_unit_is_explained(tmp_path, text, line, cause, fix):
    (file := tmp_path / "unit.toml").write_text(text)
    problem = problem_of(load_unit, file)
    assert (problem.file, problem.line) == (file, line)
    assert cause in problem.cause and fix in problem.fix


@pytest.mark.parametrize(
    "text",
    [
        'url = "https://example.org"',
    ],
)
def test_a_key_that_nothing_would_enforce_is_refused(tmp_path, text):
    (file := tmp_path / "unit.toml").write_text(COMMAND + text)
    assert "not supported" in problem_of(load_unit, file).cause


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
    problem = problem_of(load_settings, Places.find(str(tmp_path)))
    assert problem.line == 2 and cause in problem.cause
