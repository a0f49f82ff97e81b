"""The routes of a sandbox's network are compiled once, and the copy is only a cache."""

CONNECT = "import socket\nbool(socket.create_connection(('localhost', {})))"


def test_the_copy_is_used_while_it_is_whole_and_replaced_when_it_is_not(home, listener):
    port = listener.getsockname()[1]
    home.puppet(network={"allow": [f"localhost:{port}"]})
    client, copy = home.client(), home.mcpd / "cache/routes"

    def start_and_connect():
        home.run("restart", "p")
        assert client.value("p__evaluate", code=CONNECT.format(port)) == {"value": True}

    start_and_connect()
    whole, written = copy.read_text(), copy.stat().st_mtime_ns
    start_and_connect()
    assert copy.stat().st_mtime_ns == written
    copy.write_text(whole[:-8])
    start_and_connect()
    assert len(copy.read_text()) == len(whole)
