"""The `account create` and `staff create` commands.

Their options list plans and roles, which loads the models, so `jobs.cli` imports this lazily.
"""

import json
from collections.abc import Iterator
from contextlib import contextmanager

import click

from app.accounts import api_tokens
from app.accounts.models import StaffRole
from app.accounts.plans import DEFAULT_PLAN, PLANS
from app.accounts.services import create_account, create_user
from app.core.db import db
from app.core.tenancy import account_scope
from jobs.local.environment import (
    ensure_servers,
    get_data_directory,
    get_demo_directory,
    switch_to_demo,
)
from jobs.startup import load_checked_app

email_option = click.option("--email", required=True)
password_option = click.password_option(help="Asked for if left out.")


@click.command("create")
@click.option("--name", required=True)
@email_option
@password_option
@click.option("--plan", type=click.Choice(list(PLANS)), default=DEFAULT_PLAN, show_default=True)
def create_merchant(name: str, email: str, password: str, plan: str) -> None:
    """Create an account with its owner, and print its id and an API token as JSON."""
    with _enter_app_context():
        account = create_account(name, create_user(name, email, password, verified=True), plan)
        with account_scope(account.id):
            _, token = api_tokens.issue_token("lojaviva account create")
        db.session.commit()
        click.echo(json.dumps({"accountId": account.id, "apiToken": token}))


@click.command("create")
@email_option
@password_option
@click.option("--role", type=click.Choice([role.value for role in StaffRole]), required=True)
def create_staff(email: str, password: str, role: str) -> None:
    """Create a member of staff, who works at /admin/."""
    with _enter_app_context():
        user = create_user(email.partition("@")[0], email, password, verified=True)
        user.staff_role = StaffRole(role)
        db.session.commit()
        click.echo(f"Created {user.email} as {role}.")


@contextmanager
def _enter_app_context() -> Iterator[None]:
    """Enter an app context with servers running: the demo's, if only the demo is up."""
    if get_demo_directory().is_locked("up") and not get_data_directory().is_locked("up"):
        click.echo("Using the demo, as that is what is running.", err=True)
        switch_to_demo()
    with ensure_servers(), load_checked_app().app_context():
        yield
