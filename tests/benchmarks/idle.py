"""CPU and memory of an installation with nothing to do."""

import time

from tests.benchmarks import resource_usage

OPTIONS = {"seconds": 60}
WARMUP_SECONDS = 10


def main(seconds):
    with resource_usage.run_installation() as installation:
        pid = installation.process.pid
        time.sleep(WARMUP_SECONDS)
        before = resource_usage.get_cpu_seconds(pid)
        time.sleep(seconds)
        share = (resource_usage.get_cpu_seconds(pid) - before).total() / seconds
        megabytes = sum(resource_usage.get_memory_megabytes(pid).values())
        print(f"{share:.1%} of a core; {megabytes:.0f} MB in all")
