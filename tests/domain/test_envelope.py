import gzip
import json

import brotli
import pytest

from rota.domain import encodings
from rota.domain.errors import BadInputError, TooLargeError
from rota.domain.fleet.envelope import unpack_result
from tests.support.rules import URL, settings_with


def unpack(metadata, body=b""):
    encoded = json.dumps({"id": URL, **metadata}).encode()
    return unpack_result(len(encoded), encoded + body, settings_with())


@pytest.mark.parametrize(
    ("metadata", "device"),
    [
        ({"id": f"{URL}|tablet", "deviceType": "mobile"}, "tablet"),
        ({"deviceType": "MOBILE"}, "mobile"),
        ({"deviceType": "watch"}, "desktop"),
        ({}, "desktop"),
    ],
)
def test_a_flat_result_has_one_device(metadata, device):
    posted = unpack(metadata, b"<p>")
    assert posted.asked_devices == (device,)
    assert posted.bodies[0].content == b"<p>"


@pytest.mark.parametrize(
    ("fields", "body", "outcome"),
    [
        ({"statusCode": 200}, b"<p>", "rendered"),
        ({"isIndexable": True}, b"", "rendered"),
        ({"redirectedTo": "https://shop.example/b", "isIndexable": False}, b"", "redirected"),
        ({"redirectedTo": "https://other.example/", "isIndexable": True}, b"", "redirected"),
        ({"isIndexable": False}, b"", "non-indexable"),
        ({"id": "https://other.example/", "isIndexable": True}, b"", "non-indexable"),
        ({"statusCode": 200}, b"", "error"),
        ({"outcome": "novel"}, b"", "novel"),
    ],
)
def test_a_missing_outcome_is_inferred(fields, body, outcome):
    assert unpack(fields, body).variants[0].outcome == outcome


def test_a_malformed_optional_field_is_ignored():
    junk = {
        "statusCode": "soon",
        "headers": {"ETag": "a", "vary": 5},
        "renderTime": float("inf"),
        "isIndexable": "yes",
        "error": [],
        "reason": {},
    }
    (variant,) = unpack(junk).variants
    assert variant.to_wire() == {
        "deviceType": "desktop",
        "contentLength": 0,
        "outcome": "error",
        "headers": {"etag": "a"},
        "metaHeaders": {},
    }


@pytest.mark.parametrize(
    ("encoding", "compress"), [("gzip", gzip.compress), ("br", brotli.compress)]
)
class TestBodies:
    def test_a_whole_body_decodes(self, encoding, compress):
        html = b"<p>kettle</p>" * 100_000
        assert encodings.decode(compress(html), encoding) == html
        assert encodings.decoded_size(compress(b""), encoding) == 0

    def test_a_cut_body_is_refused(self, encoding, compress):
        with pytest.raises(BadInputError, match=f"not one whole {encoding} stream"):
            unpack({"headers": {"content-encoding": encoding}}, compress(b"kettle" * 99)[:-2])

    def test_a_body_that_decodes_past_the_limit_is_refused(self, encoding, compress, monkeypatch):
        monkeypatch.setattr(encodings, "MAX_DECODED_BYTES", 1_000_000)
        with pytest.raises(TooLargeError):
            unpack({"headers": {"content-encoding": encoding}}, compress(bytes(1_000_001)))


@pytest.mark.parametrize(
    ("header", "accepted"),
    [
        ("", False),
        ("br, GZIP", True),
        ("gzip;q=0", False),
        ("gzip ; q=0.000, *", False),
        ("gzip;q=0.1", True),
        ("*", True),
        ("*;q=0", False),
    ],
)
def test_accept_encoding(header, accepted):
    assert encodings.is_accepted("gzip", header) is accepted
