import base64
import json
import types
from urllib.parse import quote, quote_plus

from hypothesis import given
from hypothesis import strategies as st

from mcpd.policy.redaction import Redactor
from mcpd.supervisor.journal import StreamLog
from mcpd_sandbox.egress.credentials import Credential, Swapper

strong = st.text('aZ9/+"\\<é-', min_size=4, max_size=20).map("Kq7w-X{}".format)


def knowing(value, name="SECRET"):
    redactor = Redactor()
    redactor.learn(name, value)
    return redactor


@given(strong, st.booleans(), st.booleans())
def test_a_value_goes_from_json_which_stays_json(value, is_ascii, is_nested):
    text = json.dumps({"k": f"a {value} b"}, ensure_ascii=is_ascii) if is_nested else f"a {value} b"
    cleaned = json.loads(knowing(value)(json.dumps(text, ensure_ascii=is_ascii).encode()))
    assert (json.loads(cleaned)["k"] if is_nested else cleaned) == "a [redacted] b"


@given(strong, st.binary(max_size=5), st.binary(max_size=5))
def test_a_value_goes_from_base64_which_stays_base64(value, before, after):
    encoded = base64.b64encode(before + value.encode() + after)
    decoded = base64.b64decode(knowing(value)(encoded), validate=True)
    assert value.encode()[1:-1] not in decoded and decoded.startswith(before[:-1])


def test_a_common_password_goes_only_in_context():
    url = "postgresql://postgres:postgres@localhost/postgres"
    for redact in knowing(url, "DATABASE_URL"), knowing("postgres", "PGPASSWORD"):
        rows = b'[{"owner": "postgres", "note": "postgres is fine"}]'
        assert redact(rows) is rows
        assert redact(url.encode()) == b"postgresql://postgres:[redacted]@localhost/postgres"
    assert redact(b'{"PGPASSWORD": "postgres"}') == b'{"PGPASSWORD": "[redacted]"}'


def test_a_number_stays_a_number():
    line = b'{"id":12345678,"PIN":12345678,"PIN": 12345678}'
    assert knowing("12345678", "PIN")(line) == line


def test_the_keys_in_a_credentials_file_go_one_by_one():
    key = "wJalrXUtnFEMI/K7MDENG/bPxRfiCY0123456789"
    redact = knowing(f"[default]\naws_secret_access_key = {key}\nregion = eu-west-1")
    assert redact(f"bad key {key} in eu-west-1".encode()) == b"bad key [redacted] in eu-west-1"


@given(strong, st.integers(1, 9))
def test_a_reply_is_scrubbed_under_any_chunking_and_keeps_its_length(value, size):
    swapper = Swapper([Credential(value, "stand-in", [])], "example.org")
    swapper.target(b"/")
    body = f"K{value}Kq{value}Kq7".encode()
    chunks = [swapper.scrub_stream(body[at : at + size]) for at in range(0, len(body), size)]
    scrubbed = b"".join(chunks) + swapper.rest()
    assert scrubbed == swapper.scrub(body) != body and len(scrubbed) == len(body)


def test_renewals_of_one_secret_do_not_push_out_another():
    redact = knowing("Xk29dLq81zPw")
    for number in range(100):
        redact.learn("RENEWED", f"t0ken-abc-{number}")
    assert redact(b"Xk29dLq81zPw t0ken-abc-99") == b"[redacted] [redacted]"


def test_the_parts_of_a_compound_secret_go_and_its_structure_stays():
    document = '{"key": "9f86d081884c7d659a2feaa0c55ad015"}'
    assert json.loads(knowing(document)(document.encode())) == {"key": "[redacted]"}
    assert knowing("host=db password=Xk29dLq81zPw")(b"Xk29dLq81zPw") == b"[redacted]"
    assert knowing("myapp_dev")(b"myapp_development.users") == b"myapp_development.users"


@given(strong, st.sampled_from([quote_plus, lambda text: quote(text, safe="")]))
def test_a_value_goes_from_a_url(value, encode):
    assert knowing(value).text(f"/?key={encode(value)}&a=b") == "/?key=[redacted]&a=b"


@given(strong, st.binary())
def test_other_text_is_left_as_it_is(value, text):
    assert knowing(value)(text) is text


@given(strong, st.integers(0, 70_000), st.integers(1, 20))
def test_a_value_stays_out_of_the_log_wherever_a_long_line_is_cut(value, before, cut):
    written, stream = [], b"." * before + value.encode() + b"." * 40_000
    journal = types.SimpleNamespace(write=lambda source, text: written.append(text))
    log = StreamLog(journal, "stderr", [], knowing(value))
    log.feed(stream[: before + cut])
    log.feed(stream[before + cut :])
    log.finish()
    assert "".join(written).strip(".") == "[redacted]"
