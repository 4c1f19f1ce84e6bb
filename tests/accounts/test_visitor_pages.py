"""The landing page, the legal documents and the support contact."""

import pytest
from pydantic import ValidationError

from app.accounts.site import SiteSettings


def list_links(response, selector="a"):
    return [link.attrs["href"] for link in response.page.css(selector)]


def test_a_visitor_sees_the_plans_and_a_screenshot_in_each_language(anonymous_client):
    for language in ("pt_BR", "en"):
        anonymous_client.post("/language", data={"language": language})
        response = anonymous_client.get("/")
        image_url = response.page.css_first(".hero img").attrs["src"]
        assert language in image_url and anonymous_client.get(image_url).mimetype == "image/png"
    assert "Free plan Shops 3 Monitors 30" in response.page_text
    assert {"/signup", "/login", "/privacy", "/terms"} <= set(list_links(response))


def test_the_operator_replaces_a_document_in_every_language(merchant, configure, tmp_path):
    assert "What we keep" in merchant.client.get("/privacy").page_text
    (tmp_path / "privacy.pt_BR.md").write_text("# Aviso da operadora\n\n<script>1</script>")
    configure(LOJAVIVA_LEGAL_DIR=str(tmp_path))
    response = merchant.client.get("/privacy")
    assert response.page.css_first("article h1").text() == "Aviso da operadora"
    assert "<script>1</script>" in response.page_text
    assert "We only read" in merchant.client.get("/terms").page_text


@pytest.mark.parametrize(
    ("contact", "expected"),
    [("help@shop.example", "mailto:help@shop.example"), ("https://help.example/a",) * 2],
)
def test_pages_link_to_the_support_contact(merchant, configure, contact, expected):
    configure(LOJAVIVA_SUPPORT_CONTACT=contact)
    assert expected in list_links(merchant.client.get("/settings/plan"), "main p a")
    for path in ("/today", "/missing"):
        assert expected in list_links(merchant.client.get(path), "footer a")


@pytest.mark.parametrize("contact", ["javascript:a@b", "http://help.example", "call us"])
def test_a_support_contact_must_be_an_email_address_or_https_url(contact):
    with pytest.raises(ValidationError):
        SiteSettings(support_contact=contact)
