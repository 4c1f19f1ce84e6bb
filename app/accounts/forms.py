"""Forms for authentication, account settings, stores and the team."""

from typing import ClassVar, override

from babel.numbers import get_currency_name
from flask_babel import lazy_gettext as _l
from wtforms import (
    BooleanField,
    Field,
    HiddenField,
    PasswordField,
    RadioField,
    SelectChoice,
    SelectField,
    StringField,
)
from wtforms.validators import InputRequired, Length
from wtforms.widgets import EmailInput

from app.accounts.credentials import MAX_PASSWORD_LENGTH, MIN_PASSWORD_LENGTH, normalize_email
from app.accounts.models import Account, Role
from app.accounts.services import MAX_NAME_LENGTH, get_time_zone_labels
from app.accounts.team import ROLE_NAMES, ROLE_SUMMARIES
from app.core.errors import ServiceError
from app.core.forms import Form, ParsedField, PostcodeField
from app.core.i18n import LANGUAGES, TranslatableText, get_language
from app.core.request_fields import SAVED_SECRET_HINT, HeadersField

REQUIRED_VALIDATORS = [InputRequired()]
NAME_VALIDATORS = [InputRequired(), Length(max=MAX_NAME_LENGTH)]
LANGUAGE_CHOICES = [SelectChoice(*pair) for pair in LANGUAGES.items()]
CURRENCIES = ("BRL", "USD", "EUR", "ARS", "CLP", "COP", "MXN", "GBP")


class EmailField(ParsedField):
    widget = EmailInput()
    html_attributes: ClassVar = {"autocomplete": "email"}

    @override
    def parse_value(self, raw_value: str) -> str:
        try:
            return normalize_email(raw_value)
        except ServiceError as error:
            raise ValueError(error.message) from None

    @override
    def format_value(self, value: str) -> str:
        return value


def _build_name_field() -> Field:
    return StringField(_l("Your name"), NAME_VALIDATORS, render_kw={"autocomplete": "name"})


def _build_current_password_field(label: TranslatableText) -> Field:
    return PasswordField(label, REQUIRED_VALIDATORS, render_kw={"autocomplete": "current-password"})


def _build_new_password_field(label: TranslatableText) -> Field:
    return PasswordField(
        label,
        [InputRequired(), Length(MIN_PASSWORD_LENGTH, MAX_PASSWORD_LENGTH)],
        description=_l("At least 8 characters. A short sentence works well."),
        render_kw={"autocomplete": "new-password", "maxlength": False},
    )


class LoginForm(Form):
    email = EmailField(_l("Email"), REQUIRED_VALIDATORS, render_kw={"autocomplete": "username"})
    password = _build_current_password_field(_l("Password"))


class SignupForm(Form):
    name = _build_name_field()
    email = EmailField(_l("Email"), REQUIRED_VALIDATORS)
    password = _build_new_password_field(_l("Password"))
    browser_time_zone = HiddenField()


class AcceptInvitationForm(Form):
    name = _build_name_field()
    password = _build_new_password_field(_l("Choose a password"))


class EmailForm(Form):
    email = EmailField(_l("Email"), REQUIRED_VALIDATORS)


class CorrectEmailForm(EmailForm):
    current_password = PasswordField(
        _l("Your password"),
        description=_l("Only needed if you change the address."),
        render_kw={"autocomplete": "current-password"},
    )


class PasswordCheckForm(Form):
    current_password = _build_current_password_field(_l("Your password"))


class ChangeEmailForm(Form):
    email = EmailField(_l("New email"), REQUIRED_VALIDATORS)
    current_password = _build_current_password_field(_l("Your password"))


class NewPasswordForm(Form):
    password = _build_new_password_field(_l("New password"))


class ChangePasswordForm(Form):
    current_password = _build_current_password_field(_l("Current password"))
    password = _build_new_password_field(_l("New password"))


class LoginCodeForm(Form):
    code: Field = StringField(
        _l("Code"),
        REQUIRED_VALIDATORS,
        description=_l("The 6 digits in your authenticator app, or a recovery code."),
        render_kw={"autocomplete": "one-time-code", "autocapitalize": "none", "autofocus": True},
    )


class TwoFactorSetupForm(PasswordCheckForm):
    code: Field = StringField(
        _l("The 6 digits that the app shows"),
        REQUIRED_VALIDATORS,
        render_kw={"autocomplete": "one-time-code", "inputmode": "numeric"},
    )


class ProfileForm(Form):
    name = _build_name_field()
    language = SelectField(_l("Language"), choices=LANGUAGE_CHOICES, default=get_language)


class NewAccountForm(Form):
    name: Field = StringField(_l("Name of the business"), NAME_VALIDATORS)


class AccountForm(NewAccountForm):
    time_zone = SelectField(
        _l("Time zone"), description=_l("Sets the times that you see, and when each day begins.")
    )
    language = SelectField(
        _l("Language"),
        choices=LANGUAGE_CHOICES,
        description=_l("For messages to people who have not chosen their own."),
    )
    currency = SelectField(
        _l("Currency"), description=_l("Orders in other currencies are totalled apart.")
    )

    def __init__(self, account: Account) -> None:
        super().__init__(obj=account)
        self.time_zone.choices = [SelectChoice(*pair) for pair in get_time_zone_labels().items()]
        self.currency.choices = [
            SelectChoice(code, f"{get_currency_name(code, locale=get_language())} ({code})")
            for code in dict.fromkeys((*CURRENCIES, account.currency))
        ]


class StoreForm(Form):
    name: Field = StringField(_l("Name"), NAME_VALIDATORS)
    url = StringField(
        _l("Address"), REQUIRED_VALIDATORS, render_kw={"inputmode": "url", "autocapitalize": "none"}
    )
    postcode = PostcodeField(
        _l("Postcode for shipping quotes"),
        description=_l("Optional. We ask your checkout for shipping to this postcode."),
    )
    crawler_signature = HeadersField(
        label=_l("Shopify crawler signature (optional)"),
        description=_l(
            "Paste Signature, Signature-Input and Signature-Agent, one per line, like "
            "Signature: sig1=… We keep them encrypted."
        ),
    )
    remove_signature = BooleanField(_l("Remove the saved value"))

    def mark_saved_signature(self, is_saved: bool) -> None:
        if is_saved:
            self.crawler_signature.description = SAVED_SECRET_HINT
        else:
            del self.remove_signature


def _build_role_field() -> RadioField:
    def list_choices() -> list[SelectChoice]:
        return [
            SelectChoice(role, f"{ROLE_NAMES[role]} · {summary}")
            for role, summary in ROLE_SUMMARIES.items()
        ]

    return RadioField(_l("Role"), choices=list_choices, default=Role.PACKER)


class RoleForm(Form):
    role = _build_role_field()


class InvitationForm(Form):
    email = EmailField(_l("Email"), REQUIRED_VALIDATORS, render_kw={"autocomplete": "off"})
    role = _build_role_field()


class TokenForm(Form):
    name: Field = StringField(
        _l("What it is for"), NAME_VALIDATORS, description=_l("For example: our ERP.")
    )
