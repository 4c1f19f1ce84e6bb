"""The setup of a merchant's private Bling app."""

from app.platforms.descriptor import N_, AppKeyField, OwnAppSupport, SetupStep

OWN_APP = OwnAppSupport(
    fields=(
        AppKeyField(name="client_id", label=N_("Client ID")),
        AppKeyField(name="client_secret", label=N_("Client secret"), is_secret=True),
    ),
    steps=(
        SetupStep(
            N_(
                "In Bling, open Central de Extensões, Área do Integrador, and create a private app"
                " named Lojaviva."
            )
        ),
        SetupStep(N_("Paste this into Link de redirecionamento:"), "{return_url}"),
        SetupStep(
            N_(
                "Add the scopes that read sales orders, sales channels, statuses, products, stock"
                " and the company's basic data. Leave out those that change or delete."
            )
        ),
        SetupStep(
            N_("Save, then copy the two keys under Informações do app and paste them below.")
        ),
    ),
    webhook_steps=(
        SetupStep(N_("In Bling, open your Lojaviva app, then its Webhooks tab.")),
        SetupStep(
            N_("Add a server with this address, and show it to nobody else:"), "{webhook_url}"
        ),
        SetupStep(N_("Under Pedidos de Venda, choose that server, select every action and save.")),
    ),
    error_messages={
        "scopes_missing": N_(
            "The app lacks a permission. Add all the scopes listed in the steps, and try again."
        )
    },
)
