import base64
import json
import types
from urllib.parse import quote, quote_plus

import pytest
from hypothesis import given
from hypothesis import strategies as st

from mcpd.policy.redaction import AllSecrets, Redactor
from mcpd.supervisor.unit_log import StreamLog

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
    unit_log = types.SimpleNamespace(write=lambda source, text: written.append(text))
    log = StreamLog(unit_log, "stderr", [], knowing(value))
    log.feed(stream[: before + cut])
    log.feed(stream[before + cut :])
    log.finish()
    assert "".join(written).strip(".") == "[redacted]"


def known_elsewhere(value):
    everyone = AllSecrets()
    redactor = Redactor(everyone)
    redactor(b"the server was running before the secret was set")
    everyone.learn("other", "SECRET", value)
    return redactor


@given(st.text("aZ9/+ !(%=é~", min_size=4, max_size=30).map("Kq7w-X{}z".format), st.data())
def test_a_value_goes_whichever_of_its_characters_are_percent_encoded(value, data):
    def ways(character):
        encoded = "".join(f"%{byte:02x}" for byte in character.encode())
        return st.sampled_from([character, character.replace(" ", "+"), encoded, encoded.upper()])

    spelled = "".join(data.draw(ways(character)) for character in value)
    line = json.dumps(f"100% /?key={spelled}&a=b", ensure_ascii=data.draw(st.booleans()))
    assert json.loads(knowing(value)(line.encode())) == "100% /?key=[redacted]&a=b"


def test_a_common_password_goes_from_a_url_in_any_encoding():
    assert knowing("a!b c").text("db://me:a!b%20c@host") == "db://me:[redacted]@host"


def test_a_value_goes_from_a_host_name_in_lower_case():
    assert knowing("Xk29dLq81zPw").text("xk29dlq81zpw.example.org") == "[redacted].example.org"


@given(st.integers(0, 40), st.sampled_from([str, str.lower, quote, quote_plus, json.dumps]))
def test_another_units_secret_goes_wherever_it_lies(offset, spell):
    for value in "ghp_Dummy7Qx2Lm9Zr4Tb8Vn1Kc6Hs3Wd5Yf0JpA", "Zq7!pX(9)/w@Lm2 k":
        text = "x" * offset + spell(value).strip('"') + "."
        assert known_elsewhere(value).text(text) == "x" * offset + "[redacted]."


@pytest.mark.parametrize(
    "value",
    [
        "postgres",
        "Summer2024!",
        "my-bucket-prod-2024",
        "https://api.staging.internal.example.com/v1",
        "postgresql://application:Summer2024@db.internal.example.org:5432/production",
    ],
)
def test_a_server_cannot_try_guesses_at_another_units_weak_secret(value):
    guesses = f"{value} password={value} Bearer {value} Summer2024".encode()
    assert known_elsewhere(value)(guesses) is guesses


def test_no_part_of_another_units_secret_is_confirmed():
    value = "ghp_Dummy7Qx2Lm9Zr4Tb8Vn1Kc6Hs3Wd5Yf0JpA"
    parts = " ".join(f"{value[:cut]} {value[cut:]}" for cut in range(1, len(value))).encode()
    assert known_elsewhere(value)(parts) is parts
