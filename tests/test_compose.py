"""The Compose file in `deploy/`."""

import re
from pathlib import Path

from jobs.task_registry import get_queues_by_group


def test_each_worker_group_has_one_service(app):
    source = Path(__file__).parents[1].joinpath("deploy/compose.yaml").read_text()
    groups = ", ".join(re.findall(r"command: \[worker, (.*)\]", source)).split(", ")
    assert sorted(groups) == sorted(get_queues_by_group())
