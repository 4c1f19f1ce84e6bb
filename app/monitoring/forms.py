"""The monitor form: the common fields combined with those of the monitor's kind."""

from collections.abc import Collection
from dataclasses import asdict
from datetime import timedelta
from functools import cache
from typing import Any

from flask_babel import gettext as _
from flask_babel import lazy_gettext as _l
from flask_babel import ngettext
from wtforms import BooleanField, Field, RadioField, SelectChoice, SelectField, StringField
from wtforms.validators import InputRequired, Length, NumberRange, Optional

from app.accounts.permissions import redact_url_for_viewer
from app.accounts.plans import Plan
from app.core.formats import format_duration
from app.core.forms import Form, GroupedIntegerField
from app.core.i18n import TranslatableText
from app.core.request_fields import SAVED_SECRET_HINT
from app.monitoring.kinds.base import AnyMonitorKind
from app.monitoring.kinds.registry import KINDS
from app.monitoring.models import Monitor
from app.monitoring.policy import POLICY_LIMITS, CheckPolicy, build_presets
from app.monitoring.validation import (
    MAX_NAME_LENGTH,
    get_default_policy,
    get_min_interval,
    get_public_settings,
)

CUSTOM_PRESET = "custom"
_REMOVE_PREFIX = "remove_"
_PRESET_LABELS = {"balanced": _l("Balanced"), "quick": _l("Quick"), "calm": _l("Calm")}


def _build_policy_field(label: TranslatableText, name: str) -> GroupedIntegerField:
    return GroupedIntegerField(label, [Optional(), NumberRange(*POLICY_LIMITS[name])])


class MonitorForm(Form):
    store_id = SelectField(_l("Shop"), coerce=int)
    url = StringField(
        _l("Address"),
        [InputRequired()],
        render_kw={"inputmode": "url", "autocapitalize": "none", "spellcheck": "false"},
    )
    name = StringField(_l("Name (optional)"), [Length(max=MAX_NAME_LENGTH)])
    preset = RadioField(_l("How closely should we watch it?"), default="balanced")
    interval_seconds = _build_policy_field(_l("Seconds between checks"), "interval_seconds")
    failures_to_open = _build_policy_field(
        _l("Failures in a row before we alert"), "failures_to_open"
    )
    successes_to_recover = _build_policy_field(
        _l("Successes in a row to recover"), "successes_to_recover"
    )
    timeout_ms = _build_policy_field(_l("Give up after (milliseconds)"), "timeout_ms")
    slow_ms = _build_policy_field(_l("Call it slow after (milliseconds)"), "slow_ms")

    def configure_fields(
        self, kind: AnyMonitorKind, plan: Plan, current: CheckPolicy | None
    ) -> None:
        self.kind, self.initial_policy = kind, current or get_default_policy(kind, plan)
        self.presets = build_presets(get_default_policy(kind, plan), get_min_interval(kind, plan))
        self.preset.choices = [
            *(
                SelectChoice(name, _describe_preset(name, policy))
                for name, policy in self.presets.items()
            ),
            SelectChoice(CUSTOM_PRESET, _("My own numbers, under “Advanced”")),
        ]
        if not kind.needs_url:
            del self.url
        if not self.is_submitted():
            matching = (
                name for name, policy in self.presets.items() if policy == self.initial_policy
            )
            self.preset.data = next(matching, CUSTOM_PRESET)
            for name, value in asdict(self.initial_policy).items():
                self[name].data = value

    @property
    def kind_fields(self) -> list[Field]:
        """The kind's fields, each saved secret followed by the checkbox that removes it."""
        return [
            self[name]
            for field in self._setting_fields
            for name in (field.short_name, _REMOVE_PREFIX + field.short_name)
            if name in self
        ]

    @property
    def _setting_fields(self) -> list[Field]:
        return [field for field in self if hasattr(self.kind.form, field.short_name)]

    def mark_saved_secrets(self, saved_names: Collection[str]) -> None:
        """Show which secret fields have a stored value, and offer to remove only those."""
        for name in self.kind.secret_fields:
            if name in saved_names and name in self:
                self[name].description = SAVED_SECRET_HINT
            else:
                del self[_REMOVE_PREFIX + name]

    def _is_secret_kept(self, field: Field) -> bool:
        if field.data or field.short_name not in self.kind.secret_fields:
            return False
        checkbox_name = _REMOVE_PREFIX + field.short_name
        return not (checkbox_name in self and self[checkbox_name].data)

    @property
    def advanced_fields(self) -> list[Field]:
        return [self[name] for name in POLICY_LIMITS]

    def get_settings(self) -> dict[str, Any]:
        """Return the submitted settings. An edited number overrides that field of the preset."""
        policy = {field.short_name: field.data for field in self.advanced_fields}
        if preset := self.presets.get(self.preset.data):
            policy = asdict(preset) | {
                name: value
                for name, value in policy.items()
                if value not in (None, getattr(self.initial_policy, name))
            }
        kind_settings = {
            field.short_name: None if field.data == "" else field.data
            for field in self._setting_fields
            if not self._is_secret_kept(field)
        }
        common = {name: self[name].data for name in ("url", "name") if name in self}
        return common | kind_settings | policy


def build_monitor_form(
    kind: AnyMonitorKind, plan: Plan, monitor: Monitor | None = None, **data: Any
) -> MonitorForm:
    if monitor:
        data = get_public_settings(monitor) | {"url": redact_url_for_viewer(monitor.url)}
    form = _build_form_class(kind.name)(data=data)
    form.configure_fields(kind, plan, monitor.policy if monitor else None)
    form.mark_saved_secrets((monitor and monitor.secrets) or ())
    if monitor:
        del form.store_id
    return form


@cache
def _build_form_class(kind: str) -> type[MonitorForm]:
    bases = MonitorForm, KINDS[kind].form
    checkboxes = {
        _REMOVE_PREFIX + name: BooleanField(_l("Remove the saved value"))
        for name in KINDS[kind].secret_fields
    }
    return type(f"{kind.title()}MonitorForm", bases, {"__module__": __name__} | checkboxes)


def _describe_preset(name: str, policy: CheckPolicy) -> str:
    return ngettext(
        "%(preset)s: every %(interval)s, alerting at %(num)d failure",
        "%(preset)s: every %(interval)s, alerting after %(num)d failures in a row",
        policy.failures_to_open,
        preset=_PRESET_LABELS[name],
        interval=format_duration(timedelta(seconds=policy.interval_seconds)),
    )
