"""The `doctor` command."""

import json
import sys

import click

lazy from app.admin.operations.doctor import run_doctor
lazy from app.alerts.channels.whatsapp_setup import build_template_definitions
lazy from app.core.findings import Severity
lazy from jobs.local.environment import ensure_servers
lazy from jobs.startup import load_checked_app


@click.command("doctor")
@click.option("--whatsapp-templates", is_flag=True, help="Only print the templates to submit.")
@click.option(
    "--replace-webhook", is_flag=True, help="Move Telegram's webhook here from another URL."
)
def check_installation(whatsapp_templates: bool, replace_webhook: bool) -> None:
    """Test what alerts depend on, and exit with 1 if any of it fails."""
    if whatsapp_templates:
        for definition in build_template_definitions():
            click.echo(json.dumps(definition, ensure_ascii=False))
        return
    with ensure_servers(), load_checked_app().app_context():
        findings = run_doctor(replace_webhook)
    for name, finding in findings:
        click.echo(f"{finding.severity.upper():<9}{name}: {finding.detail}")
        if finding.next_step:
            click.echo(f"{'':<9}{finding.next_step}")
    failure_count = sum(finding.severity is Severity.FAILED for _, finding in findings)
    click.echo(f"\nFailed checks: {failure_count}")
    sys.exit(1 if failure_count else 0)
