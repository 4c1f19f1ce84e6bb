"""Runs probes on libcurl: concurrently with `ProbeLoop`, or one at a time with `run_probe`."""

from app.core.curl.loop import ProbeLoop, ProbeTask, RedirectPolicy, get_thread_loop, run_probe
from app.core.curl.transfer import MAX_BODY_BYTES, USER_AGENT

__all__ = [
    "MAX_BODY_BYTES",
    "USER_AGENT",
    "ProbeLoop",
    "ProbeTask",
    "RedirectPolicy",
    "get_thread_loop",
    "run_probe",
]
