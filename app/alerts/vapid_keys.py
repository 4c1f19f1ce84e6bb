"""The installation's VAPID key, to which every push subscription is bound.

It is an encrypted row, so that backups include it, every machine shares it, and a change of the
session key does not affect it.
"""

from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.serialization import Encoding, PublicFormat
from py_vapid import Vapid
from py_vapid.utils import b64urlencode
from sqlalchemy import select
from sqlalchemy.dialects.postgresql import insert

from app.alerts.models import VapidKey
from app.core.db import db
from app.core.tenancy import all_accounts


def get_or_create_private_key() -> str:
    """Return the P-256 private key in base64url. The caller commits a newly created key."""
    query = select(VapidKey.private_key)
    with all_accounts():
        if private_key := db.session.scalar(query):
            return private_key
        scalar = ec.generate_private_key(ec.SECP256R1()).private_numbers().private_value
        statement = insert(VapidKey).values(id=1, private_key=b64urlencode(scalar.to_bytes(32)))
        db.session.execute(statement.on_conflict_do_nothing())
        return db.session.scalars(query).one()


def get_or_create_public_key() -> str:
    """Return the browser's `applicationServerKey`, in base64url."""
    public_key = Vapid.from_raw(get_or_create_private_key().encode()).public_key
    return str(b64urlencode(public_key.public_bytes(Encoding.X962, PublicFormat.UncompressedPoint)))
