"""Runs one browser check with no database: `python -m app.browser URL --state FILE`."""

from pathlib import Path

import click
import msgspec
from flask import Flask

from app.browser.availability import find_missing_requirement
from app.browser.check import BrowserCheck, run_check
from app.browser.evaluation import BrowserState
from app.browser.shopper.protocol import Device, StepReport
from app.core import i18n
from app.core.forms import parse_postcode
from app.monitoring.reasons import common
from app.monitoring.results import register_reasons


@click.command()
@click.argument("url")
@click.option(
    "--state",
    "state_path",
    type=click.Path(dir_okay=False, path_type=Path),
    required=True,
    help="The baseline, read if it exists and then written.",
)
@click.option("--device", type=click.Choice([*map(str, Device)]), default=Device.PHONE.value)
@click.option("--postcode", type=parse_postcode)
@click.option(
    "--screenshots",
    "output_directory",
    type=click.Path(exists=True, file_okay=False, path_type=Path),
)
def check_shop(
    url: str, state_path: Path, device: str, postcode: str | None, output_directory: Path | None
) -> None:
    """Shop at URL as far as the pay button, and print each step and the result."""
    if problem := find_missing_requirement():
        raise click.ClickException(problem)
    register_reasons(common.ALL_REASONS)
    document = state_path.read_bytes() if state_path.exists() else b"{}"
    state = msgspec.json.decode(document or b"{}", type=BrowserState)

    def print_step(step: StepReport) -> None:
        evidence = [step.note, *step.payment_methods, *step.script_errors, *step.failed_requests]
        status = step.fault or "ok"
        click.echo(f"attempt {step.attempt + 1} {step.step}: {status} {[*filter(None, evidence)]}")
        if output_directory:
            (output_directory / f"{step.attempt + 1}-{step.step}.jpg").write_bytes(step.screenshot)

    result, report = run_check(BrowserCheck(url, state, Device(device), postcode), print_step)
    state_path.write_bytes(msgspec.json.encode(state))
    app = Flask(__name__)
    i18n.init_app(app)
    with app.app_context():
        cause = result.reason.format_cause(result.detail)
    click.echo(f"{result.outcome.name} {result.reason.name}: {cause} {report.error}".strip())
    click.echo(
        f"cpu_seconds={report.cpu_seconds:.1f} wall_seconds={report.duration_ms / 1000:.1f} "
        f"peak_private_mb={report.peak_memory_bytes // 2**20}"
    )


if __name__ == "__main__":
    check_shop()
