from app.browser import reasons, runs
from app.browser.shopper.protocol import Step, StepReport
from app.core import clock
from tests.support.monitors import make_monitor


def create_route_rows(merchant):
    monitor = make_monitor(merchant, kind="browser")
    report = StepReport(attempt=0, step=Step.HOME, screenshot=b"\xff\xd8\xff")
    runs.save_run(monitor.id, clock.now(), reasons.BROWSER_FAILED(), [report])
    return {"screenshot_id": runs.find_latest_run(monitor.id).screenshots[0].id}
