"""The descriptor of a monitor kind, and the input of its check function."""

from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any

from flask_babel import lazy_gettext as _l
from msgspec import Struct
from wtforms import Form

from app.accounts.models import Store
from app.core.api import Schema
from app.core.http.probe_types import ProbeCoroutine
from app.core.i18n import TranslatableText
from app.monitoring.campaigns.discounts import ExpectedDiscount
from app.monitoring.discovery.findings import Findings, MonitorProposal
from app.monitoring.policy import CheckPolicy
from app.monitoring.results import CheckResult, MessageTemplate, Reason

HTTP_EXECUTOR = "http"


class KindState(Struct, omit_defaults=True):
    """Base class of what a kind stores between checks, as JSON in `MonitorState.kind_state`.

    Every field needs a default. Rename one with `msgspec.field(name=...)`.
    """


@dataclass(slots=True)
class CheckTarget[Config: Schema, State: KindState = KindState]:
    """The whole input of a check function, which has no database access and no translations."""

    url: str  # normalized
    config: Config
    now: datetime
    state: State  # changes to it are stored with the result
    monitor_id: int = 0
    context: bytes = b"null"  # the JSON that the kind's `load_context` returned
    discount: ExpectedDiscount | None = None  # of the account's active campaign


@dataclass(frozen=True, kw_only=True)
class MonitorKind[Config: Schema, State: KindState = KindState]:
    """Everything that other modules may know about a kind. None of them tests its name."""

    name: str
    label: TranslatableText
    description: TranslatableText
    position: int | None = None  # order in the form and the API; None if users cannot create it
    reasons: Sequence[Reason] = ()  # those that it defines; registered with the kind

    # Settings.
    config: type[Config]  # its fields appear beside the common ones in the API
    form: type[Form] = Form  # fields named as in `config`; an empty one takes its default
    secret_fields: frozenset[str] = frozenset()  # config fields stored encrypted, never shown
    policy: CheckPolicy = field(default_factory=CheckPolicy)
    min_interval_factor: int = 1  # multiplies the plan's minimum interval, for a costly check
    needs_url: bool = True  # if False, the monitor uses its store's URL
    # Adds the changes that the submitted ones imply, before they are validated.
    complete_changes: Callable[[dict[str, Any]], dict[str, Any]] | None = None
    # Runs before each save with the normalized URL. Returns the config to store, or raises
    # `ServiceError`.
    prepare_config: Callable[[Store, str, Config], Config] | None = None
    propose: Callable[[Findings], Iterator[MonitorProposal]] | None = None  # for discovery

    # Execution.
    executor: str = HTTP_EXECUTOR  # the `Executor.name` of the workers that lease its monitors
    state: type[State] | type[KindState] = KindState
    # Loads what `check` needs from the database, as JSON, before the request is built.
    load_context: Callable[[CheckTarget[Config, State]], bytes] | None = None
    # A kind that sends no request may return its result directly.
    check: Callable[[CheckTarget[Config, State]], ProbeCoroutine[CheckResult] | CheckResult]
    requests_per_check: int = 1  # consumed from the host's quota
    # Runs in the account's scope, in the transaction that stores a check that was not aborted.
    on_checked: Callable[[CheckTarget[Config, State], CheckResult], None] | None = None

    # Capabilities.
    is_on_purchase_path: bool = False  # its failure can mean that the store cannot sell
    verifies_checkout: bool = False  # a pass shows that a shopper can reach the checkout
    is_page_fetch: bool = False  # one GET: named after its URL, and usable as a control host
    accepts_pings: bool = False  # has a ping URL
    uses_postcode: bool = False  # its `postcode` setting follows the store's
    # Whether a reason reports a change from the baseline that the user may accept.
    can_accept_change: Callable[[Reason, Config], bool] | None = None
    reset_baseline: Callable[[State], None] | None = None
    # Names the parts of the checkout that a failure is limited to. Incidents of different kinds of
    # monitor are matched by these names.
    list_symptoms: Callable[[CheckResult], Collection[str]] = lambda result: ()

    # Presentation.
    title: MessageTemplate = field(default_factory=lambda: _l("%(name)s is down"))  # of incidents
    panel_template: str | None = None  # included in the monitor's page; receives `monitor`


# For code that handles every kind, whatever its config and state types.
type AnyMonitorKind = MonitorKind[Any, Any]
