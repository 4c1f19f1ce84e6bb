"""The user guide page."""


def test_guide_uses_user_language(merchant):
    assert merchant.client.get("/settings").page.css_first("a[href='/help']")
    english = merchant.client.get("/help").page
    merchant.user.language = "pt_BR"
    portuguese = merchant.client.get("/help").page

    assert english.css_first("h1").text() == "How to use Lojaviva"
    assert portuguese.css_first("h1").text() == "Como usar o Lojaviva"
    assert len(english.css(".guide *")) == len(portuguese.css(".guide *"))
