"""Email addresses, passwords and two-factor authentication (TOTP and recovery codes).

An email is unique only once it is verified. Until then several users may share it, so that sign-up
does not reveal which emails are registered.
"""

import hmac
import re
import secrets
from base64 import b32encode, b64decode
from collections.abc import Sequence

import pyotp
from argon2 import PasswordHasher, extract_parameters
from argon2.exceptions import VerifyMismatchError
from email_validator import EmailNotValidError, validate_email
from flask_babel import gettext as _
from sqlalchemy import select

from app.accounts.models import User
from app.core import clock, rate_limits
from app.core.db import db
from app.core.errors import ServiceError
from app.core.secrets import generate_token, hash_token
from app.core.settings import SettingsSection, load_settings

MIN_PASSWORD_LENGTH, MAX_PASSWORD_LENGTH = 8, 200
RECOVERY_CODE_COUNT = 8

# OWASP's first recommended setting.
_hasher = PasswordHasher(time_cost=2, memory_cost=19 * 1024, parallelism=1)


def normalize_email(raw_email: str, field: str = "email") -> str:
    try:
        validated = validate_email(
            raw_email.strip(),
            check_deliverability=False,
            allow_smtputf8=False,
            test_environment=True,
        )
    except EmailNotValidError:
        raise ServiceError(_("Type an email address, like name@example.com."), field) from None
    return str(validated.ascii_email).lower()


def list_users_by_email(email: str) -> Sequence[User]:
    """Return the verified user first, then the others from newest to oldest."""
    query = select(User).where(User.email == email)
    return db.session.scalars(query.order_by(User.email_verified_at, User.id.desc())).all()


def find_verified_user(email: str) -> User | None:
    return next((user for user in list_users_by_email(email) if user.email_verified_at), None)


def set_password(user: User, password: str) -> None:
    """Set the password, which invalidates the user's sessions and reset links."""
    if not MIN_PASSWORD_LENGTH <= len(password) <= MAX_PASSWORD_LENGTH:
        message = _(
            "Use from %(min)d to %(max)d characters.",
            min=MIN_PASSWORD_LENGTH,
            max=MAX_PASSWORD_LENGTH,
        )
        raise ServiceError(message, "password")
    # Users with the same email share a salt, so that a login computes one hash. With one hash per
    # user, the response time would reveal registered emails, and sign-ups could increase it.
    other_user = next((row for row in list_users_by_email(user.email) if row is not user), None)
    user.password_hash = _hash_password(
        password, _get_hash_prefix(other_user) if other_user else None
    )
    user.session_key = generate_token()


def authenticate_user(email: str, password: str) -> User | None:
    """Return the matching user, or None. Only failures count toward the rate limits.

    An unknown `email` takes as long as a wrong `password`.
    """
    limits = [
        ("login from", rate_limits.get_client_ip_key(), "100/15 minutes"),
        ("login", (email, rate_limits.get_client_ip_key()), "10/15 minutes"),
        ("login as", email, "50/hour"),
    ]
    for name, key, rate in limits:
        rate_limits.consume_attempt(name, key, rate)
    users = list_users_by_email(email)
    prefixes = {_get_hash_prefix(user) for user in users}
    hashes = [_hash_password(password, prefix) for prefix in prefixes] or [
        _hash_password(password, None)
    ]
    for user in users:
        if any(hmac.compare_digest(user.password_hash, password_hash) for password_hash in hashes):
            for name, key, _rate in limits:
                rate_limits.refund_attempt(name, key)
            return user
    return None


def require_password(user: User, password: str) -> None:
    """Re-authenticate before a sensitive action. Raise `ServiceError` if `password` is wrong."""
    rate_limits.consume_attempt("password", user.id, "10/15 minutes")
    try:
        _hasher.verify(user.password_hash, password)
    except VerifyMismatchError:
        raise ServiceError(_("This password is not right."), "current_password") from None
    rate_limits.refund_attempt("password", user.id)


def _get_hash_prefix(user: User) -> str:
    """Return the Argon2 parameters and salt of the user's password hash."""
    return user.password_hash.rpartition("$")[0]


def _hash_password(password: str, prefix: str | None) -> str:
    """Hash with the parameters and salt in `prefix`, or with a new salt if it is None."""
    if prefix is None:
        return _hasher.hash(password)
    parameters = extract_parameters(f"{prefix}$")
    parameters.hash_len = _hasher.hash_len
    salt = b64decode(prefix.rpartition("$")[2] + "==")
    return PasswordHasher.from_parameters(parameters).hash(password, salt=salt)


class StaffSettings(SettingsSection):
    staff_must_use_totp: bool = True


def is_two_factor_required(user: User) -> bool:
    return user.staff_role is not None and load_settings(StaffSettings).staff_must_use_totp


def build_provisioning_uri(user: User, secret: str) -> str:
    return pyotp.TOTP(secret).provisioning_uri(user.email, issuer_name="Lojaviva")


def enable_two_factor(user: User, secret: str, code: str) -> list[str]:
    """Save `secret` if `code` matches it, end the user's sessions, and return recovery codes."""
    if not user.email_verified_at:
        raise ServiceError(_("Confirm your email first."))
    user.totp_last_step = _find_time_step(secret, _normalize_code(code))
    if user.totp_last_step is None:
        raise _build_invalid_code_error()
    user.totp_secret, user.session_key = secret, generate_token()
    return generate_recovery_codes(user)


def disable_two_factor(user: User) -> None:
    if is_two_factor_required(user):
        raise ServiceError(_("Staff must keep two-step login on."))
    user.totp_secret = user.totp_last_step = None
    user.recovery_digests = []


def generate_recovery_codes(user: User) -> list[str]:
    codes = [
        b32encode(secrets.token_bytes(10)).decode().lower() for _n in range(RECOVERY_CODE_COUNT)
    ]
    user.recovery_digests = [hash_token(code) for code in codes]
    return ["-".join(re.findall("....", code)) for code in codes]


def consume_two_factor_code(user: User, raw_code: str) -> None:
    """Accept an unused TOTP or recovery code and mark it as used, or raise `ServiceError`."""
    rate_limits.consume_attempt("code", user.id, "10/hour")
    db.session.refresh(user, with_for_update={"key_share": True})
    code = _normalize_code(raw_code)
    step = _find_time_step(user.totp_secret, code) if user.totp_secret else None
    if step and step > (user.totp_last_step or 0):
        user.totp_last_step = step
    elif hash_token(code) in user.recovery_digests:
        user.recovery_digests = [
            digest for digest in user.recovery_digests if digest != hash_token(code)
        ]
    else:
        raise _build_invalid_code_error()
    rate_limits.refund_attempt("code", user.id)


def _find_time_step(secret: str, code: str) -> int | None:
    """Return the TOTP time step of `code`, allowing one 30-second step of clock skew."""
    totp = pyotp.TOTP(secret)
    current_step = totp.timecode(clock.now())
    steps = (current_step - 1, current_step, current_step + 1)
    return next(
        (step for step in steps if hmac.compare_digest(totp.generate_otp(step), code)), None
    )


def _normalize_code(raw_code: str) -> str:
    return re.sub("[^a-z0-9]", "", raw_code.lower())


def _build_invalid_code_error() -> ServiceError:
    return ServiceError(_("This code is not right, or was already used. Try the next one."), "code")
