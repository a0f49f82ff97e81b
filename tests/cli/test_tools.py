"""What `mcpd tools` says of context."""

import re


def many(count, length=10):
    return [{"name": f"t{n}", "description": "x" * length} for n in range(count)]


def costs(shown):
    rows = re.findall(r"^(\S.*?)  +(\d*) +about ([\d,]+) tokens$", shown, re.MULTILINE)
    return {name: int(tokens.replace(",", "")) for name, _, tokens in rows}


def test_each_unit_has_a_cost_and_the_most_expensive_comes_first(home):
    home.puppet("cheap", options={"instructions": "y" * 8000})
    home.puppet("costly", options={"tools": many(10, length=4000)})
    shown = home.run("tools")
    found = costs(shown)
    assert list(found) == ["costly", "(instructions)", "cheap", "(total)"]
    assert found["cheap"] < 500 and found["(instructions)"] == 2000
    assert 10_000 <= found["costly"] <= 11_000 < found["(total)"]
    assert "Warning" not in shown
    assert list(costs(home.run("tools", "costly"))) == ["costly"]


def test_a_view_over_a_clients_limit_gets_a_warning_whose_fix_works(home):
    home.puppet(options={"tools": [*many(130), {"name": "n" * 80, "description": "long " * 40}]})
    profiles = {
        "hundred": {"units": ["p"], "allow": ["p__t[0-9]", "p__t[0-9][0-9]"]},
        "over": {"units": ["p"], "allow": ["p__t[0-9]", "p__t[0-9][0-9]", "p__t100"]},
        "found": {"units": ["p"], "mode": "search"},
    }
    home.settings(profiles=profiles)
    shown = home.run("tools")
    assert "too many for Windsurf (100) and VS Code (128)." in shown
    assert 'mode = "search"' in shown and max(map(len, shown.splitlines())) <= 80

    shown = home.run("tools", "--profile", "over")
    assert "101 tools are too many for Windsurf (100)." in shown and "[profiles.over]" in shown
    assert "Warning" not in home.run("tools", "--profile", "hundred")
    shown = home.run("tools", "--profile", "found")
    assert "Warning" not in shown and list(costs(shown)) == ["(search mode)"]
