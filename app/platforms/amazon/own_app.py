"""The setup of a seller's private app, which is authorized in Amazon's portal."""

import re

from app.platforms.descriptor import N_, AppKeyField, OwnAppSupport, SetupStep

SELLER_ID_PATTERN = re.compile(r"[A-Z0-9]{6,32}")


def parse_seller_id(text: str) -> str:
    if not SELLER_ID_PATTERN.fullmatch(seller_id := text.upper()):
        raise ValueError(N_("The merchant token has only letters and digits. Copy it again."))
    return seller_id


OWN_APP = OwnAppSupport(
    needs_authorization=False,
    fields=(
        AppKeyField(name="client_id", label=N_("Client ID")),
        AppKeyField(
            name="client_secret",
            label=N_("Client secret"),
            description=N_("Amazon makes you replace it every 180 days. Then connect again."),
            is_secret=True,
        ),
        AppKeyField(name="refresh_token", label=N_("Refresh token"), is_secret=True),
        AppKeyField(
            name="seller_id",
            label=N_("Merchant token"),
            description=N_("In Seller Central, under Settings, Account Info."),
            parse=parse_seller_id,
        ),
    ),
    steps=(
        SetupStep(
            N_(
                "In Amazon's Solution Provider Portal, register as a private developer. "
                "You need the Professional plan, and Amazon's approval."
            ),
            url="https://solutionproviderportal.amazon.com",
        ),
        SetupStep(
            N_(
                "Add a production app with the roles Inventory and Order Tracking, Product "
                "Listing, Finance and Accounting, Selling Partner Insights and Amazon Fulfillment."
            )
        ),
        SetupStep(N_("Choose Authorize on the app, and copy the refresh token for Brazil.")),
        SetupStep(N_("Open the app's LWA credentials, and paste everything below.")),
    ),
    error_messages={
        "invalid_grant": N_(
            "Amazon did not accept the refresh token. Authorize the app again and copy the new one."
        ),
        "client_secret_expired": N_(
            "The client secret has expired. Replace it on Amazon and paste the new one."
        ),
        "access_denied": N_(
            "The app lacks a role. Add the roles above, authorize it again "
            "and paste the new refresh token."
        ),
        "invalid_seller_id": N_(
            "The merchant token is not that of the account that authorized the app."
        ),
    },
)
