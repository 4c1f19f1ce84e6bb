"""Parses and formats Brazilian and international mobile numbers."""

import re

import phonenumbers
from flask_babel import gettext as _
from flask_babel import lazy_gettext as _l
from phonenumbers import NumberParseException, PhoneNumberFormat, PhoneNumberType

from app.alerts.channels.base import AddressInput
from app.core.errors import ServiceError

MOBILE_INPUT = AddressInput(_l("Mobile number"), "tel", "(11) 91234-5678")

_MOBILE_TYPES = (PhoneNumberType.MOBILE, PhoneNumberType.FIXED_LINE_OR_MOBILE)
# Brazilian mobiles gained a leading 9; old address books, and WhatsApp's ids, still lack it.
_LEGACY_MOBILE_PATTERN = re.compile(r"(\d\d)([6-9]\d{7})")


def parse_mobile(raw_number: str) -> str:
    """Return `raw_number` in E.164. A number with no country code is Brazilian."""
    number = _parse_number(re.sub(r"^\s*00", "+", raw_number))
    if number is None or not phonenumbers.is_valid_number(number):
        message = _("Type the mobile number with its area code, like (11) 91234-5678.")
        raise ServiceError(message, "address")
    if phonenumbers.number_type(number) not in _MOBILE_TYPES:
        raise ServiceError(
            _("This is not a mobile number. Type one that can get messages."), "address"
        )
    return phonenumbers.format_number(number, PhoneNumberFormat.E164)


def format_mobile(e164: str) -> str:
    style = PhoneNumberFormat.NATIONAL if e164[:3] == "+55" else PhoneNumberFormat.INTERNATIONAL
    return phonenumbers.format_number(phonenumbers.parse(e164), style)


def _parse_number(raw_number: str) -> phonenumbers.PhoneNumber | None:
    try:
        number = phonenumbers.parse(raw_number, "BR")
    except NumberParseException:
        return None
    legacy_match = _LEGACY_MOBILE_PATTERN.fullmatch(str(number.national_number))
    if legacy_match and number.country_code == 55:
        number.national_number = int(f"{legacy_match[1]}9{legacy_match[2]}")
    return number
