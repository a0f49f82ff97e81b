"""These helpers use the network from inside a sandbox."""

import json
import sys

from tests.support import SERVERS


def with_libraries(home, **keys):
    """Make a puppet that can import what the tests can."""
    return home.unit("p", command=[sys.executable, SERVERS / "puppet.py"], **keys)


def evaluate(client, code):
    """Return the code's value. mcpd's note about a refusal may follow it in the result."""
    first = client.call("p__evaluate", code=code)["content"][0]
    [outcome] = json.loads(first["text"]).values()
    return outcome


def curl(host, *words):
    """Return what curl prints, or its exit status if it fails. $TOKEN in a word is expanded."""
    command = ["curl", "--silent", "--globoff", "--max-time", "20", *words]
    code = f"""
import subprocess
done = subprocess.run([*map(os.path.expandvars, {command!r})], capture_output=True, text=True)
done.returncode or done.stdout[::-1]"""
    outcome = evaluate(host, code)
    # The output is reversed, so it is not redacted.
    return outcome if isinstance(outcome, int) else outcome[::-1]


def failing_call(client, url):
    """Call a tool that fails, as real tools do, if it cannot fetch `url`."""
    code = f"""
import subprocess
status = subprocess.run(['curl', '-s', {url!r}], capture_output=True).returncode
status and answer(request, content=[dict(type='text', text='fetch failed')], isError=True)"""
    return client.call("p__evaluate", code=code)
