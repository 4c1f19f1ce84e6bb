"""The setup of a merchant's own Dev Dashboard app, which uses the client credentials grant.

Such an app is never reviewed by Shopify, so the rule against asking for the store's domain does not
apply to it.
"""

import re

from app.platforms.descriptor import N_, AppKeyField, OwnAppSupport, SetupStep

SCOPES = ("read_orders", "read_products", "read_inventory")
DOMAIN_PATTERN = re.compile(r"[a-z0-9][a-z0-9-]{0,99}\.myshopify\.com")
_ADMIN_URL_PATTERN = re.compile(r"admin\.shopify\.com/store/([^/?#]+)")


def parse_store_domain(text: str) -> str:
    """Return the myshopify.com domain in a URL, a bare store name or a Shopify admin URL."""
    location = text.lower().rpartition("://")[2].removeprefix("www.")
    admin_match = _ADMIN_URL_PATTERN.match(location)
    name = admin_match[1] if admin_match else location.partition("/")[0]
    if not DOMAIN_PATTERN.fullmatch(domain := name if "." in name else f"{name}.myshopify.com"):
        raise ValueError(N_("Type the address that ends in .myshopify.com."))
    return domain


OWN_APP = OwnAppSupport(
    needs_authorization=False,
    fields=(
        AppKeyField(
            name="address",
            label=N_("Your shop's Shopify address"),
            description=N_(
                "It looks like myshop.myshopify.com, and is under Settings, Domains. You can also"
                " paste the address of any page of your Shopify admin."
            ),
            parse=parse_store_domain,
        ),
        AppKeyField(name="client_id", label=N_("Client ID")),
        AppKeyField(name="client_secret", label=N_("Client secret"), is_secret=True),
    ),
    steps=(
        SetupStep(
            N_(
                "Open Shopify's Dev Dashboard as the shop's owner, "
                "and create an app named Lojaviva."
            ),
            url="https://dev.shopify.com/dashboard",
        ),
        SetupStep(
            N_("Paste this into the scopes of a new version, and release it:"), ",".join(SCOPES)
        ),
        SetupStep(N_("On the app's Home, choose Install app and select your shop.")),
        SetupStep(
            N_("In the app's Settings, copy the Client ID and the secret, and paste them below.")
        ),
    ),
    error_messages={
        "shop_not_permitted": N_(
            "This app belongs to another Shopify organization. "
            "Create it signed in as this shop's owner."
        ),
        "app_not_installed": N_("Install the app on this shop first, then try again."),
        "scopes_missing": N_(
            "The app lacks a permission. Release a version with the scopes above, "
            "approve it in your shop, and try again."
        ),
    },
)
