"""The operator's health page, and `/healthz`, `/readyz` and `/metrics`."""

from flask import Blueprint, Response, abort, flash, request, url_for
from flask.typing import ResponseReturnValue
from flask_babel import gettext as _
from flask_login import current_user
from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4, generate_latest

from app.accounts.models import StaffRole
from app.accounts.permissions import public, require_staff
from app.admin.operations import doctor, queues
from app.admin.operations.health_snapshot import collect_health_snapshot
from app.admin.operations.liveness import check_readiness
from app.admin.operations.metrics import MetricsCollector
from app.admin.operations.queues import get_provider_queues
from app.admin.operations.settings import OperatorSettings
from app.alerts.channels.whatsapp_setup import build_template_definitions
from app.core.db import db
from app.core.secrets import hash_token
from app.core.settings import load_settings
from app.core.ui import redirect_page, render_page_or_fragment
from app.platforms.installed import PLATFORMS

health_blueprint = Blueprint("health", __name__, url_prefix="/admin/health")
require_operator = require_staff(StaffRole.OPERATOR)


@health_blueprint.get("")
@require_operator
def show_health() -> str:
    snapshot = collect_health_snapshot()
    states = sorted(snapshot.queues.values(), key=lambda state: state.warning_flags, reverse=True)
    return render_page_or_fragment(
        "admin/operations/health.html",
        "admin/operations/_health.html",
        snapshot=snapshot,
        platforms=PLATFORMS,
        unhealthy_queues=[state for state in states if any(state.warning_flags)],
        healthy_queues=[state for state in states if not any(state.warning_flags)],
        provider_queues=get_provider_queues(),
        has_dead_mans_switch=bool(load_settings(OperatorSettings).dead_mans_switch_url),
    )


@health_blueprint.get("/setup")
@require_operator
def show_setup() -> str:
    return render_page_or_fragment(
        "admin/operations/setup.html",
        "admin/operations/_setup.html",
        report=doctor.get_last_report(),
        whatsapp_templates=build_template_definitions(),
    )


@health_blueprint.post("/setup")
@require_operator
def request_doctor_run() -> ResponseReturnValue:
    doctor.request_doctor_run()
    db.session.commit()
    return redirect_page(url_for(".show_setup"))


@health_blueprint.post("/pause")
@require_operator
def pause_queue() -> ResponseReturnValue:
    name = _get_requested_queue()
    queues.pause_queue(name, current_user.email)
    db.session.commit()
    flash(_("Paused %(queue)s. Its work waits until you resume it.", queue=name))
    return redirect_page(url_for(".show_health"))


@health_blueprint.post("/resume")
@require_operator
def resume_queue() -> ResponseReturnValue:
    name = _get_requested_queue()
    queues.resume_queue(name, current_user.email)
    db.session.commit()
    flash(_("Resumed %(queue)s.", queue=name))
    return redirect_page(url_for(".show_health"))


def _get_requested_queue() -> str:
    name = request.form.get("queue", "")
    return name if name in get_provider_queues() else abort(400)


probes_blueprint = Blueprint("probes", __name__)


@probes_blueprint.get("/healthz")
@public
def get_liveness() -> ResponseReturnValue:
    return {"web": True}


@probes_blueprint.get("/readyz")
@public
def get_readiness() -> ResponseReturnValue:
    components = check_readiness()
    return components, 200 if all(components.values()) else 503


@probes_blueprint.get("/metrics")
@public
def get_metrics() -> Response:
    token = load_settings(OperatorSettings).metrics_token or abort(404)
    header = request.authorization
    if header is None or hash_token(header.token or "") != hash_token(token):
        return Response(status=401, headers={"WWW-Authenticate": "Bearer"})
    return Response(generate_latest(MetricsCollector()), content_type=CONTENT_TYPE_PLAIN_0_0_4)
