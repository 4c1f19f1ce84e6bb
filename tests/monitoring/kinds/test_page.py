"""The page kind's baseline, which detects a replaced page whatever its wording."""

from datetime import UTC, datetime, timedelta

import pytest

from app.core.http.probe_types import ProbeResponse
from app.monitoring.rules.baseline import compare_with_baseline
from app.monitoring.rules.keywords import search_source
from app.monitoring.rules.responses import detect_page_error
from tests.support.monitors import check_monitor, make_monitor

NOW = datetime(2027, 1, 8, tzinfo=UTC)
TITLE = "Doces da Vila – Loja virtual"
NOTICE = "<p>Fale com a nossa equipe para saber mais sobre este endereço.</p>"


def build_links(prefix, count=10, suffix=" R$ 39,90"):
    return "".join(f'<a href="{prefix}{index}">Item</a>{suffix}' for index in range(count))


def build_page(title, body, url="https://docesdavila.example/"):
    html = f"<html><head><title>{title}</title></head><body>{body}</body></html>"
    return ProbeResponse(url=url, status=200, body=html.encode())


HOME_PAGE = build_page(TITLE, build_links("/p/"))
BASELINE = compare_with_baseline(HOME_PAGE, None, NOW)[1]


@pytest.mark.parametrize(
    ("page", "expected"),
    [
        (build_page("Black Friday", build_links("/p/", suffix="")), None),
        (build_page("Início | Doces da Vila", build_links("/novo/", suffix="")), None),
        (build_page("Confeitaria Nova", build_links("/novo/")), None),
        (build_page("Nova", build_links("https://nova.example/p/"), "https://nova.example/"), None),
        (build_page(TITLE, '<div id="root"></div><script src="/app.js"></script>'), None),
        (build_page("Olá", NOTICE), "page_replaced"),
        (
            build_page("docesdavila.example", NOTICE + build_links("//host.example/")),
            "page_replaced",
        ),
        (build_page("Loja virtual", build_links("/plano/", 4, " R$ 9,99/mês")), "page_replaced"),
        (
            build_page("Hospedagem", build_links("/plano/"), "https://host.example/"),
            "page_replaced",
        ),
        (build_page("", "Ative o JavaScript para entrar<script></script>"), "page_unrecognized"),
        (build_page(TITLE, NOTICE), "page_unrecognized"),
        (build_page("18+", f"{NOTICE}<form><button>Sim</button></form>"), "page_unrecognized"),
        (build_page("Olá", f"{NOTICE}<form><input type=email></form>"), "page_replaced"),
        (build_page("", "<script>start()</script>"), "page_unrecognized"),
        (build_page("Notícias", build_links("/post/", 30, "")), "page_unrecognized"),
    ],
)
def test_a_replacement_differs_from_a_redesign(page, expected):
    result, baseline = compare_with_baseline(page, BASELINE, NOW + timedelta(days=2))
    assert (result and result.reason.name) == expected
    assert (baseline is BASELINE) == bool(expected)


def test_a_healthy_page_is_not_parsed_and_its_baseline_is_not_rewritten():
    page = build_page(
        TITLE, build_links("/oferta/", 3) + build_links("/p/") + "Frete <b>grátis</b>"
    )
    assert detect_page_error(page) is None
    assert compare_with_baseline(page, BASELINE, NOW + timedelta(hours=23)) == (None, BASELINE)
    assert search_source(page, "frete gratis")
    assert page.tree is None


def test_a_replacement_is_down_until_the_user_accepts_it(merchant, stub_storefront):
    stub_storefront.set_response(body=HOME_PAGE.body)
    monitor = check_monitor(make_monitor(merchant, stub_storefront.url))
    stub_storefront.set_response(body=build_page("Olá", NOTICE).body)
    check_monitor(monitor, check_count=3)
    assert (monitor.status, monitor.reason.name) == ("down", "page_replaced")
    assert "It was on purpose" in merchant.client.get(f"/monitors/{monitor.id}").page_text

    merchant.client.post(f"/monitors/{monitor.id}/accept-change")
    assert check_monitor(monitor, check_count=2).status == "healthy"
