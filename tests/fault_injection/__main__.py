"""Command line of the fault injection test. Exits with 1 if an invariant is violated."""

import shutil
import sys
import tempfile
import time
from collections import Counter
from datetime import UTC, datetime
from pathlib import Path

import click

from jobs.supervisor import exit_on_signals
from tests.fault_injection import runner
from tests.fault_injection.mutations import MUTATIONS, create_mutated_source
from tests.fault_injection.plans import PLANS


@click.command()
@click.option("--seed", default=1, show_default=True)
@click.option("--plan", type=click.Choice(list(PLANS)), default="full", show_default=True)
@click.option("--without", type=click.Choice(list(MUTATIONS)), multiple=True)
def main(seed, plan, without):
    """Inject faults into a whole installation, then check its invariants."""
    exit_on_signals()
    directory, started = Path(tempfile.mkdtemp(prefix="lojaviva-faults-")), time.monotonic()
    click.echo(f"Seed {seed}. Data and logs are in {directory}, and stay there if it fails.")
    report = runner.run_plan(
        PLANS[plan], seed, directory, create_mutated_source(without, directory / "source")
    )
    for kind, times in sorted(Counter(fault.kind for fault in report.fault_log).items()):
        click.echo(f"{times:6}  {kind}")
    click.echo()
    for name, value in (
        report.figures | {"total duration, s": round(time.monotonic() - started)}
    ).items():
        click.echo(f"{value:6}  {name}")
    click.echo()
    for invariant, findings in report.findings.items():
        click.echo(f"{'FAILED' if findings else 'ok':>6}  {invariant}")
        for finding in findings[:8]:
            click.echo(f"        - {finding}")
    for invariant, reason in report.skip_reasons.items():
        click.echo(f"{'SKIP':>6}  {invariant} ({reason})")
    if report.violations:
        faults = (
            f"{datetime.fromtimestamp(f.at, UTC):%FT%T.%f} {f.kind} {f.pids}\n"
            for f in report.fault_log
        )
        (directory / "faults.log").write_text("".join(faults))
        sys.exit(1)
    shutil.rmtree(directory)


main()
