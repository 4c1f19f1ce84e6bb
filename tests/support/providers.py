"""Fixtures that serve a messaging simulator at `.url` and point the settings at it."""

import pytest

from app.demo.simulators.channels import (
    DiscordSimulator,
    NtfySimulator,
    PushServiceSimulator,
    SlackSimulator,
    TelegramSimulator,
    TwilioSimulator,
    WebhookReceiver,
    WhatsAppSimulator,
)


def create_provider_fixture(name, simulator_class):
    @pytest.fixture(name=name)
    def serve_provider(serve, configure):
        provider = simulator_class()
        provider.url = serve(provider.app)
        if simulator_class is not WebhookReceiver:
            configure(**provider.build_environment(provider.url))
        yield provider
        provider.clear_faults()

    return serve_provider


discord = create_provider_fixture("discord", DiscordSimulator)
ntfy = create_provider_fixture("ntfy", NtfySimulator)
push_service = create_provider_fixture("push_service", PushServiceSimulator)
receiver = create_provider_fixture("receiver", WebhookReceiver)
slack = create_provider_fixture("slack", SlackSimulator)
telegram = create_provider_fixture("telegram", TelegramSimulator)
twilio = create_provider_fixture("twilio", TwilioSimulator)
whatsapp = create_provider_fixture("whatsapp", WhatsAppSimulator)
