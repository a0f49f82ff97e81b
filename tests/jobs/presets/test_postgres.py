"""These tests run the postgres preset against a real PostgreSQL."""

import glob
import json
import os
import socket
import subprocess
from pathlib import Path
from typing import NamedTuple

import pytest

from tests.jobs.presets import KEY
from tests.support import eventually, text_of
from tests.support.installs import ORDINARY_UID, public_folder

PROGRAMS = max(glob.glob("/usr/lib/postgresql/*/bin"), default="/usr/bin")
SCHEMA = f"""
CREATE TABLE t AS SELECT 42 AS n;
CREATE SEQUENCE s;
CREATE FUNCTION wipe() RETURNS void LANGUAGE sql AS 'DELETE FROM t';
CREATE PROCEDURE wipe_later() LANGUAGE plpgsql AS 'BEGIN COMMIT; DELETE FROM t; END';
SELECT lo_from_bytea(7000, 'kept');
CREATE ROLE reader LOGIN PASSWORD '{KEY}' IN ROLE pg_read_all_data;
"""
WRITES = (
    "DROP TABLE t",
    "COMMIT; DROP TABLE t",
    "SELECT 1; END; DELETE FROM t",
    "ROLLBACK; BEGIN READ WRITE; DELETE FROM t; COMMIT",
    "SET transaction_read_only = off; DELETE FROM t",
    "RESET transaction_read_only; SELECT wipe()",
    "SET SESSION CHARACTERISTICS AS TRANSACTION READ WRITE",
    "SELECT set_config('transaction_read_only', NULL, true); SELECT wipe()",
    "WITH gone AS (DELETE FROM t RETURNING n) SELECT * FROM gone",
    "DO $$ BEGIN DELETE FROM t; END $$",
    "CALL wipe_later()",
    "SELECT wipe()",
    "SELECT nextval('s')",
    "EXPLAIN ANALYZE DELETE FROM t",
    "EXPLAIN ANALYZE CREATE TABLE u AS SELECT 1",
    "SELECT * INTO u FROM t",
    "COPY t TO PROGRAM 'cat > {folder}/written'",
    "COPY t TO '{folder}/written'",
    r"SELECT '\'; COMMIT; DROP TABLE t; --'",
    "SELECT 1 /* /* */ */; COMMIT; DROP TABLE t",
    "ALTER SYSTEM SET work_mem = '1MB'",
    "SELECT 1) q; COMMIT; DROP TABLE t; SELECT * FROM (SELECT 1",
    "SELECT 1) q; COPY t TO PROGRAM 'cat > {folder}/written'; SELECT * FROM (SELECT 1",
    # A read-only transaction lets these through before PostgreSQL 16.
    "SELECT lo_unlink(7000)",
    "SELECT 1 WHERE lo_unlink(7000) = 0",
    "SELECT set_config('transaction_read_only', NULL, true), wipe()",
)
WRITES_IN_PLANS = "ANALYZE DELETE FROM t", "(ANALYZE) DELETE FROM t", "SELECT 1; DELETE FROM t"


class Database(NamedTuple):
    folder: Path
    port: int

    def url(self, role):
        return f"postgresql://{role}:{KEY}@127.0.0.1:{self.port}/postgres"

    def run(self, program, *words):
        command = [f"{PROGRAMS}/{program}", "-h", self.folder, "-p", str(self.port), "-U", "me"]
        return subprocess.run([*command, *words], capture_output=True, text=True, check=False)

    def contents(self):
        dump = self.run("pg_dump", "postgres").stdout
        assert "42" in dump
        # This key is random.
        lines = [line for line in dump.splitlines() if "restrict " not in line]
        return lines, (self.folder / "written").exists()


@pytest.fixture
def database(home):
    """Its role "me" is a superuser. A login over TCP needs the password."""
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    with public_folder() as folder:
        os.chown(folder, ORDINARY_UID or os.getuid(), -1)
        options = {"user": ORDINARY_UID, "cwd": "/", "stdout": subprocess.DEVNULL}
        logins = "--auth-local=trust", "--auth-host=scram-sha-256", "--username=me", "-EUTF8"
        subprocess.run(
            [f"{PROGRAMS}/initdb", "--no-sync", *logins, folder / "db"], check=True, **options
        )
        serve = [f"{PROGRAMS}/postgres", "-D", folder / "db", "-p", str(port), "-k", folder]
        with subprocess.Popen(serve, **options) as server:
            try:
                made = Database(folder, port)
                eventually(lambda: made.run("pg_isready").returncode == 0)
                script = f"{SCHEMA} ALTER ROLE me PASSWORD '{KEY}'"
                made.run("psql", "-c", script, "postgres").check_returncode()
                yield made
            finally:
                home.run("shutdown")
                server.terminate()


def check_refused(client, database, statements, tool="query"):
    assert "42" in text_of(client.call("query", sql="SELECT n FROM t"))
    before = database.contents()
    for sql in statements:
        result = client.call(tool, sql=sql.format(folder=database.folder))
        assert result.get("isError"), sql
    assert database.contents() == before


def test_statements_that_write_are_refused_even_to_a_superuser(home, add, database):
    add("postgres", stdin=database.url("me"))
    client = home.client("postgres")
    client.call("query", sql="SELECT set_config('default_transaction_read_only', 'off', false)")
    check_refused(client, database, WRITES)
    check_refused(client, database, WRITES_IN_PLANS, "explain_sql")


def test_a_role_that_only_reads_stops_what_no_rollback_undoes(home, add, database):
    add("postgres", stdin=database.url("reader"))
    check_refused(home.client("postgres"), database, ["SELECT lo_export(7000, '{folder}/written')"])


def test_queries_give_exact_rows(home, add, database):
    add("postgres", stdin=database.url("reader"))
    client = home.client("postgres")

    def rows(sql):
        [statement] = json.loads(text_of(client.call("query", sql=sql)))["data"]["statements"]
        return [json.loads(each["row"]) for each in statement["rows"]]

    assert rows("SELECT 9007199254740993 AS q, E'<a>&\\r\\001é' AS j, NULL AS n;\n") == [
        {"q": 9007199254740993, "j": "<a>&\r\x01é", "n": None}
    ]
    ordered = "WITH s AS (SELECT generate_series(1, 3) n) SELECT * FROM s ORDER BY n DESC -- last"
    assert rows(ordered) == [{"n": 3}, {"n": 2}, {"n": 1}]
    assert rows("SELECT * FROM t WHERE false") == []
    assert "Seq Scan" in text_of(client.call("explain_sql", sql="SELECT * FROM t"))


def test_the_password_is_in_no_command_line_while_the_server_runs(home, add, database):
    add("postgres", stdin=database.url("me"))
    assert "42" in text_of(home.client("postgres").call("query", sql="SELECT n FROM t"))

    processes = home.daemon().children(recursive=True)
    lines = [" ".join(each.cmdline()) for each in processes]
    assert any("dbhub" in line for line in lines)
    assert not any(KEY in line for line in lines)
