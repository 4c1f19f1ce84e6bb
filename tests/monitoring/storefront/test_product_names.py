import pytest

from app.core.http.probe_types import ProbeResponse
from app.monitoring.reasons.common import SOFT_404
from app.monitoring.rules.responses import detect_page_error

MENU = '<a href="/">Camisetas</a>' * 20


@pytest.mark.parametrize(
    "mark", ['<meta property="og:type" content="product">', '<body class="single-product">']
)
def test_it_does_not_take_a_product_named_like_an_error_for_one(mark):
    def detect_error(mark):
        html = f"<title>Error 404 - Camiseta Geek</title>{mark}{MENU}<h1>Error 404</h1>"
        return detect_page_error(
            ProbeResponse(url="http://shop.example/", status=200, body=html.encode())
        )

    assert (detect_error("").reason, detect_error(mark)) == (SOFT_404, None)
