"""Any server can start a browser that the user has installed."""

import pytest

from tests.support.attempts import attempt

PAGE = "data:text/html,<script>document.write(6*7)</script>"


@pytest.mark.parametrize("program", ["/usr/bin/chromium", "/usr/lib/chromium/chromium"])
def test_chromium_starts_with_no_flag_and_saves_to_a_grant(home, program):
    project = home.file("user/project/notes", "").parent
    home.puppet(files={"write": [project]})
    command = [program, "--headless", f"--screenshot={project}/page.png", PAGE]
    code = f"import subprocess\nsubprocess.run({command}, stdout=2).returncode"
    assert attempt(home.client(), code) == 0
    assert (project / "page.png").read_bytes().startswith(b"\x89PNG")


@pytest.mark.parametrize(
    "folder", ["ms-playwright/chromium-1200", "puppeteer/chrome/linux-140.0.1"]
)
def test_a_downloaded_browser_is_shown_read_only_and_its_profiles_are_not(home, folder):
    program = home.file(f"user/.cache/{folder}/chrome", "program")
    cookies = home.file("user/.cache/ms-playwright/mcp-chromium-profile/Cookies", "login")
    home.puppet()
    client = home.client()
    assert attempt(client, f"open('{program}').read()") == "program"
    assert attempt(client, f"os.path.exists('{cookies}')") is False
    attempt(client, f"open('{program}', 'w').write('changed')")
    assert program.read_text() == "program"


def test_a_link_that_a_server_could_have_made_shows_nothing(home):
    diary = home.file("user/private/diary", "mine")
    cache = home.file("user/.cache/ms-playwright/note", "").parent
    (cache / "chromium-1").symlink_to(diary.parent)
    home.puppet(files={"write": [cache]})
    assert attempt(home.client(), f"os.path.exists('{diary}')") is False


def test_a_cache_that_the_user_also_has_causes_no_question(home):
    lock = home.file("user/.cache/fontconfig/lock", "the user's")
    home.puppet()
    client = home.client(capabilities={"elicitation": {}})
    code = f"open('{lock}', 'r+').write('x')"
    questions, _ = client.converse("p__evaluate", {"action": "decline"}, code=code)
    assert not questions
