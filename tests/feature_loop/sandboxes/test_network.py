import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from feature_loop.errors import UsageError
from feature_loop.sandboxes import squid
from feature_loop.sandboxes.network import Host, parse_host
from feature_loop.text import printable

seeded = settings(derandomize=True, deadline=None, max_examples=400)
PIECES = ["a", "Z", "example", "1", "10", "80", ".", ".", "-", "_", "*", "*.", ":", "::", "[", "]", "fe80", "https://"]
HOSTILE = ["\n", "\r", " ", "\t", '"', "#", "\\", "$", "|", "(", "%", "/", "@", "\0", "\x1b[2J", "\u212a", "\u0663"]
texts = st.lists(st.sampled_from(PIECES * 4 + HOSTILE), max_size=8).map("".join) | st.text()


@pytest.mark.parametrize(
    ("text", "host"),
    [
        ("*", Host("*")),
        (" Example.COM. ", Host("example.com")),
        ("*.example.com:8443", Host("*.example.com", 8443)),
        ("my_db:5432", Host("my_db", 5432)),
        ("192.0.2.1:22", Host("192.0.2.1", 22)),
        ("2001:DB8:0::1", Host("2001:db8::1")),
        ("[2001:db8::1]:8080", Host("2001:db8::1", 8080)),
    ],
)
def test_entries(text, host):
    assert parse_host(text) == host


@pytest.mark.parametrize(
    ("text", "cure"),
    [
        ("https://example.com/simple/", "only the host: `example.com`"),
        ("http://me:secret@example.com:8080/?token=secret", "only the host: `example.com:8080`"),
        ("me:secret@example.com", "Write a name"),
        *((text, "host.docker.internal") for text in ("localhost:80", "127.0.0.2", "::1", "http://localhost:4000")),
        *((text, "1 to 65535") for text in ("example.com:0", "example.com:65536")),
        ("bücher.example", "xn--"),
        *((text, "Write a name") for text in ("", "*:80", "*.", "a*.com", ".com", "a..b", "-n", "a b", "a" * 64)),
        *((text, "Write a name") for text in ("10.0.0.0/8", "*.0.0.1", "127.1", "0x7f000001", "http://[")),
        ("a.com\nhttp_access allow all", "Write a name"),
    ],
)
def test_a_bad_entry_names_the_setting_and_the_cure(text, cure):
    with pytest.raises(UsageError, match=rf"sandbox\.allow_hosts.*{re.escape(cure)}") as error:
        parse_host(text)
    assert "secret" not in str(error.value)


@seeded
@given(texts)
def test_any_text_is_refused_in_one_line_or_is_harmless(text):
    try:
        host = parse_host(text)
    except UsageError as error:
        assert printable(str(error)).splitlines() == [str(error)]
        return
    assert re.fullmatch(r"\*|(\*\.)?[a-z0-9_:][a-z0-9_:.-]*", host.name)
    assert parse_host(str(host)) == host
    rules = 1 if host.name == "*" else 3
    assert len(squid.configuration([host]).splitlines()) == len(squid.configuration([]).splitlines()) + rules


@seeded
@given(
    st.from_regex(r"(\*\.)?([a-z0-9]{1,9}\.){0,3}[a-k]{2,6}", fullmatch=True) | st.just("[2001:db8::1]"),
    st.none() | st.integers(1, 65535),
)
def test_every_good_entry_is_kept_as_written(name, port):
    text = f"{name}:{port}" if port else name
    assert str(parse_host(text)) == text
    assert parse_host(text).ports == ((port,) if port else (80, 443))


def test_only_refusals_that_an_exact_entry_would_cure_are_reported():
    places = ["a.test 443", "* 80", "*.test 80", "localhost 80", "\x1b[2J 80", "- -", "[2001:db8::1] 22"]
    log = "".join(f"refused {serial} {place}\n" for serial, place in enumerate(places))
    assert list(squid.refusals(log)) == [(0, "a.test"), (6, "[2001:db8::1]:22")]
