from app.monitoring.heartbeats.services import build_ping_url
from tests.support.monitors import make_monitor


def create_route_rows(merchant):
    monitor = make_monitor(merchant, kind="heartbeat")
    return {
        "heartbeats.receive_ping:token": build_ping_url(monitor).rpartition("/")[2],
        "heartbeats_api.get_ping_url:monitor_id": monitor.id,
    }
