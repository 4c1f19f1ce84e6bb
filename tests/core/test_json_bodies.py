import json

import pytest
from hypothesis import given
from hypothesis import strategies as st
from werkzeug import Response

from app.core.json_bodies import extract_json
from app.platforms.storefront.client import try_decode_json
from app.platforms.woocommerce import client

CACHE_COMMENTS = b'\n<!-- Page cached on 2027-01-08 {"hit": 1} -->\n<!-- generated in 0.2 s -->\n'
PHP_WARNING = b"<br />\n<b>Warning</b>: Undefined variable $a[] in a.php on line 3<br />\n"
RECORDS = st.dictionaries(st.text(), st.text() | st.just("<!-- a -->"), min_size=1, max_size=3)


@given(
    RECORDS | st.lists(RECORDS, max_size=3),
    st.sampled_from([b"", b"\xef\xbb\xbf", PHP_WARNING]),
    st.sampled_from([b"", CACHE_COMMENTS]),
)
def test_plugin_output_does_not_change_the_document(document, prefix, suffix):
    assert json.loads(extract_json(prefix + json.dumps(document).encode() + suffix)) == document


@pytest.mark.parametrize(
    "body", [b'<html><script>a = {"id": 1}</script></html>', b'[{"id": 1}', b"", b"-->"]
)
def test_html_and_truncated_json_are_rejected(body):
    assert try_decode_json(body + CACHE_COMMENTS, dict | list) is None


def test_checks_decode_json_before_a_cache_comment():
    assert try_decode_json(b'{"id": 1}' + CACHE_COMMENTS, dict) == {"id": 1}


def test_sync_decodes_json_before_a_cache_comment(app, serve):
    url = serve(Response(b'[{"id": 1}]' + CACHE_COMMENTS, headers={"X-WP-Total": "1"}))
    seller = client.build_seller(url, "key", "secret")
    page = client.fetch_page(seller, "/orders", {})
    assert (page.rows, page.total) == ([{"id": 1}], 1)
