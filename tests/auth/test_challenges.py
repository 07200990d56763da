import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from trio_mcp.auth._challenges import parse_challenges, write_challenge


@pytest.mark.parametrize(
    ("header", "challenges"),
    [
        ("", {}),
        ("Bearer", {"bearer": {}}),
        ('BEARER Scope = "a b",error=x', {"bearer": {"scope": "a b", "error": "x"}}),
        ('Bearer realm="a, scope=\\"b\\"", scope=c', {"bearer": {"realm": 'a, scope="b"', "scope": "c"}}),
        (
            'Basic YQ==, DPoP algs="ES256", Bearer',
            {"basic": {"yq": "="}, "dpop": {"algs": "ES256"}, "bearer": {}},
        ),
        ("Bearer at=https://a.test/b?c=d scope=e", {"bearer": {"at": "https://a.test/b?c=d", "scope": "e"}}),
        ('Bearer a="1", a="2", b="open', {"bearer": {"a": "1", "b": "open"}}),
        ('scope="stray"', {}),
    ],
)
def test_parsing(header, challenges):
    assert parse_challenges(header) == challenges


@settings(derandomize=True, max_examples=100, deadline=None, database=None)
@given(st.dictionaries(st.text("abc_", min_size=1), st.text(st.sampled_from(' ",=\\a\r\né'), min_size=1)))
def test_what_is_written_reads_back_and_stays_on_its_line(parameters):
    cleaned = {name: value.translate(str.maketrans("\r\né", "???")) for name, value in parameters.items()}
    assert parse_challenges(write_challenge("Bearer", parameters)) == {"bearer": cleaned}
