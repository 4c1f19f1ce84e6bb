"""The RQ dashboard's access control and requeueing."""

import pytest
from playwright.sync_api import expect
from rq import SimpleWorker
from rq.serializers import JSONSerializer

from app.accounts.models import StaffRole
from app.core.db import db
from app.core.work.queue import Task, enqueue_task, get_queue
from tests.support.browser import log_in

FAILED_JOBS_PATH = "/admin/rq/0/view/jobs/housekeeping/failed/8/asc/1"


@pytest.fixture
def failed_job(app):
    enqueue_task(Task("example.missing", "housekeeping", "Example job"))
    queue = get_queue("housekeeping")
    job = queue.dequeue_any([queue], None, connection=queue.connection, serializer=JSONSerializer)[
        0
    ]
    SimpleWorker([queue], serializer=JSONSerializer).execute_job(job, queue)
    return job


def test_operator_requeues_failed_job_in_browser(page, site_url, operator, failed_job):
    log_in(page, site_url, operator.email)
    for path, expected_text in (
        ("", "housekeeping"),
        (f"0/view/job/{failed_job.id}", "Example job"),
    ):
        page.goto(f"{site_url}/admin/rq/{path}")
        expect(page.get_by_text(expected_text).first).to_be_visible()
    page.goto(site_url + FAILED_JOBS_PATH)
    with page.expect_response("**/requeue") as response_info:
        page.get_by_role("link", name="Requeue", exact=True).click()
    assert response_info.value.ok
    assert [job.description for job in get_queue("housekeeping").jobs] == ["Example job"]


def test_requeue_requires_post_with_csrf_token(app, operator, failed_job):
    client = app.test_client().log_in(operator)
    assert client.get("/admin/rq/requeue/housekeeping").status_code == 405
    assert client.post("/admin/rq/requeue/housekeeping").status_code == 400
    assert failed_job.get_status() == "failed"
    assert client.attach_csrf_token().post("/admin/rq/requeue/housekeeping").json["count"] == 1


def test_invalid_url_parameter_is_rejected(app, operator):
    client = app.test_client().log_in(operator)
    assert client.get(FAILED_JOBS_PATH.replace("housekeeping", "it's")).status_code == 404


def test_support_role_has_no_access(app, operator):
    operator.staff_role = StaffRole.SUPPORT
    db.session.commit()
    assert app.test_client().log_in(operator).get("/admin/rq/0/data/queues.json").status_code == 404
