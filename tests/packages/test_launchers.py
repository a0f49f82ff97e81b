import pytest

from mcpd.packages.launchers import Package, UnsupportedCommandError, parse


@pytest.mark.parametrize(
    "line",
    [
        "npx -y @scope/server --port 1",
        "/usr/bin/npx --yes --quiet @scope/server@latest --port 1",
        "npm exec --yes -- @scope/server --port 1",
        "npm x @scope/server -- --port 1",
        "pnpm dlx @scope/server --port 1",
        "bunx --bun @scope/server --port 1",
    ],
)
def test_spellings_of_npx_name_one_package(line):
    assert parse(line.split()) == (Package("npm", ("@scope/server",), None), ("--port", "1"))


@pytest.mark.parametrize(
    "line, requirements, program, name",
    [
        ("npx -p a@1 --package=b run", ("a@1", "b"), "run", "a"),
        ("npx github:owner/repo#v1", ("github:owner/repo#v1",), None, "github:owner/repo#v1"),
        ("uvx my_server@1.2", ("my_server==1.2",), "my_server", "my-server"),
        ("uv tool run -q server[cli]@latest", ("server[cli]",), "server", "server"),
        ("uvx --with a[x,y],b>1,<2 -w c s", ("s", "a[x,y]", "b>1,<2", "c"), "s", "s"),
        ("uvx --from git+https://h/r@v1 s", ("git+https://h/r@v1",), "s", "git+https://h/r@v1"),
        ("uvx git+https://h/r", ("git+https://h/r",), None, "git+https://h/r"),
        ("pipx run --spec pkg==1 s", ("pkg==1",), "s", "pkg"),
    ],
)
def test_what_is_installed_and_what_is_run(line, requirements, program, name):
    package = parse(line.split()).package
    assert (package.requirements, package.program, package.name) == (requirements, program, name)


@pytest.mark.parametrize(
    "line, cause",
    [
        ("npx -y", "no package"),
        ("npx -c ls", "option -c"),
        ("uvx --with-editable . s", "option --with-editable"),
        ("uvx --from /src/server s", "not a package from a registry"),
        ("npx -p a ../../sh", "not a program"),
    ],
)
def test_what_cannot_be_reproduced_is_refused_by_name(line, cause):
    with pytest.raises(UnsupportedCommandError, match=cause):
        parse(line.split())


@pytest.mark.parametrize("line", ["node server.js", "uv run server.py", "npm run start"])
def test_other_commands_are_no_packages(line):
    assert parse(line.split()) is None
