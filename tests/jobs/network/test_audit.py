import json

from tests.jobs.network.clients import curl, with_libraries
from tests.support import eventually

TOKEN = "ghp_R3alT0kenR3alT0kenR3alT0ken0123456789"


def test_egress_and_a_secrets_use_are_recorded_without_its_value(home, web):
    with_libraries(home, secrets={"TOKEN": {"hosts": ["api.example.org"]}})
    home.run("secret", "set", "p", "TOKEN", stdin=TOKEN)
    client = home.client()
    for name in "api", "other":
        curl(client, "--header", "Authorization: Bearer $TOKEN", f"https://{name}.example.org")

    def was_recorded(topic, outcome, *words):
        lines = home.run("audit", "--json", "--topic", topic, "--outcome", outcome).splitlines()
        return any(all(word in json.loads(line)["detail"] for word in words) for line in lines)

    eventually(lambda: was_recorded("egress", "refused", "other.example.org"))
    assert was_recorded("egress", "allowed", "api.example.org")
    assert was_recorded("secret", "sent", "TOKEN", "api.example.org")
    assert not was_recorded("secret", "sent", "other.example.org")
    assert TOKEN not in home.run("audit", "--json")
