"""The JSON API of an account: settings, plan, tokens, audit log, stores and members."""

from datetime import datetime
from typing import Annotated, Any

from pydantic import AfterValidator, AliasPath, Field
from pydantic.alias_generators import to_camel

from app.accounts import api_tokens, audit, stores, team
from app.accounts.models import Account, ApiToken, AuditEntry, Invitation, Membership, Role, Store
from app.accounts.permissions import (
    Permission,
    get_current_account,
    get_current_plan,
    require_permission,
)
from app.accounts.quotas import get_current_usage
from app.accounts.services import MAX_NAME_LENGTH, update_account
from app.core.api import PageQuery, PaginatedList, Schema, Text, create_api_blueprint
from app.core.db import db
from app.core.forms import parse_postcode
from app.core.pagination import Page, paginate_query
from app.core.request_fields import Headers
from app.core.tenancy import get_for_account_or_404

account_blueprint = create_api_blueprint("account", __name__)


class AccountChange(Schema):
    name: Text | None = Field(None, max_length=MAX_NAME_LENGTH)
    time_zone: Text | None = None
    language: Text | None = None
    currency: Text | None = None


class AccountOut(Schema):
    id: int
    name: str
    time_zone: str
    language: str
    currency: str
    plan: str
    suspended_at: datetime | None


class UsageOut(Schema):
    used: int
    limit: int | None


class PlanOut(Schema):
    name: str
    shortest_interval_seconds: int
    history_days: int
    channels: list[str]
    usage: dict[str, UsageOut]


class TokenIn(Schema):
    name: Text = Field(max_length=MAX_NAME_LENGTH)


class TokenOut(Schema):
    id: int
    name: str
    created_at: datetime


class NewTokenOut(TokenOut):
    token: str


class TokenList(PaginatedList[TokenOut]):
    pass


class AuditEntryOut(Schema):
    id: int
    at: datetime
    actor: str
    by_staff: bool
    action: str
    subject_id: int | None
    summary: dict[str, str]
    settings: dict[str, Any]


class AuditEntryList(PaginatedList[AuditEntryOut]):
    pass


@account_blueprint.get("/account")
@require_permission(Permission.MANAGE)
@account_blueprint.output(AccountOut)
def get_account() -> Account:
    return get_current_account()


@account_blueprint.patch("/account")
@require_permission(Permission.OWN)
@account_blueprint.input(AccountChange)
@account_blueprint.output(AccountOut)
def patch_account(json_data: AccountChange) -> Account:
    account = update_account(**dict(json_data))
    db.session.commit()
    return account


@account_blueprint.get("/plan")
@require_permission(Permission.MANAGE)
@account_blueprint.output(PlanOut)
def get_plan() -> PlanOut:
    plan = get_current_plan()
    return PlanOut(
        name=get_current_account().plan,
        shortest_interval_seconds=plan.min_interval_seconds,
        history_days=plan.history_days,
        channels=sorted(plan.channels),
        usage={
            to_camel(usage.name): UsageOut.model_validate(usage) for usage in get_current_usage()
        },
    )


@account_blueprint.get("/tokens")
@require_permission(Permission.OWN)
@account_blueprint.input(PageQuery, "query")
@account_blueprint.output(TokenList)
def list_tokens(query_data: PageQuery) -> Page[ApiToken]:
    return paginate_query(api_tokens.select_tokens(), query_data.page, query_data.limit)


@account_blueprint.post("/tokens")
@require_permission(Permission.OWN)
@account_blueprint.input(TokenIn)
@account_blueprint.output(NewTokenOut, 201)
def create_token(json_data: TokenIn) -> NewTokenOut:
    token, secret = api_tokens.issue_token(json_data.name)
    db.session.commit()
    return NewTokenOut(id=token.id, name=token.name, created_at=token.created_at, token=secret)


@account_blueprint.delete("/tokens/<int:api_token_id>")
@require_permission(Permission.OWN)
@account_blueprint.output({}, 204)
def revoke_token(api_token_id: int) -> str:
    api_tokens.revoke_token(get_for_account_or_404(ApiToken, api_token_id))
    db.session.commit()
    return ""


@account_blueprint.get("/audit-log")
@require_permission(Permission.OWN)
@account_blueprint.input(PageQuery, "query")
@account_blueprint.output(AuditEntryList)
def list_audit_entries(query_data: PageQuery) -> Page[AuditEntry]:
    return paginate_query(audit.select_entries(), query_data.page, query_data.limit)


stores_blueprint = create_api_blueprint("stores", __name__)


class StoreIn(Schema):
    name: Text | None = Field(None, max_length=100)
    url: Text
    discover: bool = False


class StoreChange(Schema):
    name: Text | None = Field(None, max_length=100)
    url: Text | None = None
    postcode: Annotated[str, AfterValidator(parse_postcode)] | None = None
    crawler_signature: Headers | None = None  # write-only


class StoreOut(Schema):
    id: int
    name: str
    url: str
    platform: str | None
    postcode: str | None


class StoreList(PaginatedList[StoreOut]):
    pass


@stores_blueprint.post("/stores")
@require_permission(Permission.MANAGE)
@stores_blueprint.input(StoreIn)
@stores_blueprint.output(StoreOut, 201)
def create_store(json_data: StoreIn) -> Store:
    store = stores.create_store(json_data.name, json_data.url, json_data.discover)
    db.session.commit()
    return store


@stores_blueprint.get("/stores")
@require_permission(Permission.VIEW_STORE)
@stores_blueprint.input(PageQuery, "query")
@stores_blueprint.output(StoreList)
def list_stores(query_data: PageQuery) -> Page[Store]:
    return paginate_query(stores.select_stores(), query_data.page, query_data.limit)


@stores_blueprint.get("/stores/<int:store_id>")
@require_permission(Permission.VIEW_STORE)
@stores_blueprint.output(StoreOut)
def get_store(store_id: int) -> Store:
    return get_for_account_or_404(Store, store_id)


@stores_blueprint.patch("/stores/<int:store_id>")
@require_permission(Permission.MANAGE)
@stores_blueprint.input(StoreChange)
@stores_blueprint.output(StoreOut)
def update_store(store_id: int, json_data: StoreChange) -> Store:
    store = get_for_account_or_404(Store, store_id)
    stores.update_store(
        store,
        store.name if json_data.name is None else json_data.name,
        store.url if json_data.url is None else json_data.url,
        json_data.postcode if "postcode" in json_data.model_fields_set else store.postcode,
    )
    if "crawler_signature" in json_data.model_fields_set:
        stores.set_crawler_signature(store, json_data.crawler_signature)
    db.session.commit()
    return store


@stores_blueprint.delete("/stores/<int:store_id>")
@require_permission(Permission.MANAGE)
@stores_blueprint.output({}, 204)
def delete_store(store_id: int) -> str:
    stores.delete_store(get_for_account_or_404(Store, store_id))
    db.session.commit()
    return ""


team_blueprint = create_api_blueprint("team", __name__)


class MemberChange(Schema):
    role: Role


class MemberOut(MemberChange):
    id: int
    name: str = Field(validation_alias=AliasPath("user", "name"))
    email: str = Field(validation_alias=AliasPath("user", "email"))


class MemberList(PaginatedList[MemberOut]):
    pass


class InvitationIn(Schema):
    email: Text = Field(max_length=254)
    role: Role


class InvitationOut(InvitationIn):
    id: int
    expires_at: datetime


class InvitationList(PaginatedList[InvitationOut]):
    pass


@team_blueprint.get("/members")
@require_permission(Permission.OWN)
@team_blueprint.input(PageQuery, "query")
@team_blueprint.output(MemberList)
def list_members(query_data: PageQuery) -> Page[Membership]:
    return paginate_query(team.select_members(), query_data.page, query_data.limit)


@team_blueprint.patch("/members/<int:membership_id>")
@require_permission(Permission.OWN)
@team_blueprint.input(MemberChange)
@team_blueprint.output(MemberOut)
def update_member(membership_id: int, json_data: MemberChange) -> Membership:
    member = get_for_account_or_404(Membership, membership_id)
    team.change_role(member, json_data.role)
    db.session.commit()
    return member


@team_blueprint.delete("/members/<int:membership_id>")
@require_permission(Permission.OWN)
@team_blueprint.output({}, 204)
def remove_member(membership_id: int) -> str:
    team.remove_member(get_for_account_or_404(Membership, membership_id))
    db.session.commit()
    return ""


@team_blueprint.get("/invitations")
@require_permission(Permission.OWN)
@team_blueprint.input(PageQuery, "query")
@team_blueprint.output(InvitationList)
def list_invitations(query_data: PageQuery) -> Page[Invitation]:
    return paginate_query(team.select_invitations(), query_data.page, query_data.limit)


@team_blueprint.post("/invitations")
@require_permission(Permission.OWN)
@team_blueprint.input(InvitationIn)
@team_blueprint.output(InvitationOut, 201)
def create_invitation(json_data: InvitationIn) -> Invitation:
    invitation = team.create_invitation(json_data.email, json_data.role)
    db.session.commit()
    return invitation


@team_blueprint.delete("/invitations/<int:invitation_id>")
@require_permission(Permission.OWN)
@team_blueprint.output({}, 204)
def cancel_invitation(invitation_id: int) -> str:
    team.cancel_invitation(get_for_account_or_404(Invitation, invitation_id))
    db.session.commit()
    return ""
