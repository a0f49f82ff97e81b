"""Clients' ids and progress tokens, whatever they are, map to the server's and back."""

import json

from hypothesis import given, settings
from hypothesis import strategies as st

from tests.support import ERAS, value_of

ids = st.sampled_from([0, 1, 2, "", "0", "1"]) | st.integers(-(2**53), 2**53) | st.text(max_size=4)
plans = st.dictionaries(st.tuples(st.integers(0, 1), ids), st.booleans(), max_size=8)

REPORT_AND_ANSWER = """
for each in held:
    news = {'progressToken': meta_of(each)['progressToken'], 'progress': 1}
    news['message'] = json.dumps(each['params']['arguments'])
    send(method='notifications/progress', params=news)
Tools.release(request)"""


def test_any_ids_come_back_to_their_own_call_unless_it_is_cancelled(home):
    home.puppet(share="all")
    clients, director = [home.client(revision=era) for era in ERAS], home.client()

    def flush(client):
        """mcpd keeps order, and so does the server."""
        client.result(client.send("tools/call", "a longer id", name="p__echo", arguments={}))

    @settings(max_examples=40)
    @given(plans)
    def check(plan):
        for (who, ident), is_cancelled in plan.items():
            params = {"arguments": {"for": [who, ident]}, "_meta": {"progressToken": ident}}
            clients[who].send("tools/call", ident, name="p__hold", **params)
            if is_cancelled:
                clients[who].notify("cancelled", requestId=ident)
        for client in clients:
            flush(client)
        director.value("p__evaluate", code=REPORT_AND_ANSWER)
        for who, ident in (call for call, is_cancelled in plan.items() if not is_cancelled):
            news = clients[who].expect("progress")["params"]
            assert json.loads(news["message"]) == {"for": [who, news["progressToken"]]}
            assert value_of(clients[who].result(ident)) == {"for": [who, ident]}
        for client in clients:
            flush(client)
            assert client.backlog == []

    check()
