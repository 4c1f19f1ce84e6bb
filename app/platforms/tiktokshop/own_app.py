"""The setup of a seller's own custom app, which is authorized like any other."""

from app.platforms.descriptor import N_, AppKeyField, OwnAppSupport, SetupStep

OWN_APP = OwnAppSupport(
    fields=(
        AppKeyField(name="service_id", label=N_("Service ID")),
        AppKeyField(name="app_key", label=N_("App key")),
        AppKeyField(name="app_secret", label=N_("App secret"), is_secret=True),
    ),
    steps=(
        SetupStep(
            N_(
                "In TikTok Shop's Partner Center, register as a seller in-house developer. "
                "You need TikTok's approval."
            ),
            url="https://partner.tiktokshop.com",
        ),
        SetupStep(
            N_("Create a custom app for Brazil, with the API enabled and this redirect URL:"),
            "{return_url}",
        ),
        SetupStep(
            N_(
                "Under Manage API, enable Shop Authorized Information, Global Shop Information, "
                "Order Information, Product Basic, Finance Information and Return & Refund Basic."
            )
        ),
        SetupStep(N_("Copy the service ID, the app key and the app secret, and paste them below.")),
    ),
    error_messages={
        "access_denied": N_("The app lacks a permission. Enable those listed above, and try again.")
    },
)
