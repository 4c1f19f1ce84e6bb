"""The public endpoint that receives pings."""

import re

from flask import Blueprint, Response, abort, request

from app.accounts.permissions import callback
from app.core.db import db
from app.core.tenancy import get_for_account_or_404, set_account_scope
from app.monitoring.heartbeats.services import build_ping_url, parse_ping_token, record_ping
from app.monitoring.models import Monitor

# Names the fetchers of chat apps and social networks. A generic `bot` would match real callers.
_LINK_PREVIEW_AGENT_PATTERN = re.compile(
    r"whatsapp/|facebookexternalhit|facebot|meta-externalfetcher|telegrambot|twitterbot|discordbot"
    r"|slackbot-linkexpanding|slack-imgproxy|linkedinbot|skypeuripreview|microsoftpreview"
    r"|bingpreview|google-pagerenderer|googlemessages|/web/snippet|mattermost-bot|rocket\.chat"
    r"|synapse \(bot|zulipurlpreview|viber|snap url preview|iframely|embedly",
    re.IGNORECASE,
)

blueprint = Blueprint("heartbeats", __name__)
blueprint.add_app_template_global(build_ping_url)


# GET changes state here, because many schedulers can only open a URL.
@blueprint.route("/ping/<token>", methods=["GET", "POST"], defaults={"failed": False})
@blueprint.route("/ping/<token>/fail", methods=["GET", "POST"], defaults={"failed": True})
@callback
def receive_ping(token: str, failed: bool) -> Response:
    account_id, monitor_id = parse_ping_token(token) or abort(404)
    set_account_scope(account_id)
    monitor = get_for_account_or_404(Monitor, monitor_id)
    if _is_link_preview():
        return Response("Ignored: link preview", mimetype="text/plain")
    record_ping(monitor, failed)
    db.session.commit()
    return Response("OK", mimetype="text/plain")


def _is_link_preview() -> bool:
    """Whether a chat app's preview or a browser's prefetch sent the request."""
    purpose = request.headers.get("Sec-Purpose") or request.headers.get("Purpose", "")
    return request.method != "POST" and bool(
        purpose.startswith("prefetch")
        or _LINK_PREVIEW_AGENT_PATTERN.search(request.user_agent.string)
    )
