from tests.support.monitors import make_monitor


def create_route_rows(merchant):
    return {"monitor_id": make_monitor(merchant).id}
