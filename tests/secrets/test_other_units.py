"""A secret is redacted even where its own unit's redaction would not look."""

TOKEN = "ghp_Dummy7Qx2Lm9Zr4Tb8Vn1Kc6Hs3Wd5Yf0JpA"
READ = "text = open({!r}).read()\nos.write(2, text.encode())\ntext"


def test_a_secret_goes_from_the_results_and_log_of_a_unit_that_reads_it_from_a_file(home):
    fetched = TOKEN[::-1]
    file = home.file("user/project/notes", f"{TOKEN} {fetched} postgres\n")
    home.puppet(files={"read": ["~/project"]})
    home.puppet("idle", secrets={"TOKEN": {}, "PASSWORD": {}})
    home.puppet("busy", secrets={"TOKEN": {"command": ["echo", fetched]}})
    client = home.client()
    client.call("p__echo")
    home.run("secret", "set", "idle", "TOKEN", stdin=TOKEN)
    home.run("secret", "set", "idle", "PASSWORD", stdin="postgres")
    client.call("busy__echo")
    clean = "[redacted] [redacted] postgres\n"
    assert client.value("p__evaluate", code=READ.format(str(file))) == {"value": clean}
    client.call("p__echo")
    assert clean in home.log("p") and not home.pids("idle")


def test_a_server_cannot_have_a_guess_at_its_weak_bound_secret_confirmed(home):
    home.puppet(secrets={"PIN": {"hosts": ["localhost:1"]}})
    home.run("secret", "set", "p", "PIN", stdin="4821")
    guesses = "PIN=4820 PIN=4821"
    assert home.client().value("p__evaluate", code=repr(guesses)) == {"value": guesses}
