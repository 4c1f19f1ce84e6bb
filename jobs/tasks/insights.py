"""Tasks that detect sales anomalies and evaluate each insight topic."""

from app.core.work.queue import Task, TaskSchedule
from app.insights import worker as insights_worker
from app.insights.models import InsightEvaluation, InsightTopic, SalesAnomalyState
from app.insights.sales_anomalies import worker as anomaly_worker

_DESCRIPTIONS = {
    InsightTopic.SHIPPING: "Warn of shipping deadlines",
    InsightTopic.STOCK: "Compare stock with sales",
    InsightTopic.REPORTS: "Write digests and weekly reports",
}


def detect_sales_anomalies() -> str:
    return f"{anomaly_worker.evaluate_due_accounts()} accounts evaluated"


def evaluate_topic(topic: str) -> str:
    return f"{insights_worker.run_due_evaluations(InsightTopic(topic))} accounts evaluated"


def _build_topic_schedule(topic: InsightTopic) -> TaskSchedule:
    """Each topic has its own queue, so that a morning's digests delay no warning."""
    task = Task(
        "insights.evaluate_topic",
        f"housekeeping-review-{topic}",
        _DESCRIPTIONS[topic],
        (topic.value,),
    )
    return TaskSchedule(
        task,
        due_condition=lambda now: InsightEvaluation.has_due_rows(
            now, InsightEvaluation.topic == topic
        ),
    )


SCHEDULES = [
    TaskSchedule(
        Task("insights.detect_sales_anomalies", "housekeeping-silence", "Detect sales anomalies"),
        due_condition=SalesAnomalyState.has_due_rows,
    ),
    *map(_build_topic_schedule, _DESCRIPTIONS),
]
