"""The permanent key behind values that third parties hold or that cannot be recomputed.

It derives ping URLs, ownership proofs, webhook secrets, alert links and erased buyers' digests. It
is an encrypted row, so that it is in every backup and independent of the session key.
"""

from sqlalchemy import Connection, select, update
from sqlalchemy.dialects.postgresql import insert

from app.core.db import db
from app.core.models import SigningKey
from app.core.secrets import generate_token, get_secret_key


def get_signing_key() -> str:
    """Return the key, creating it on first use. It is read once per request or job."""
    cache = db.session.info
    if "signing_key" not in cache:
        with db.session.no_autoflush:
            cache["signing_key"] = db.session.scalar(select(SigningKey.value)) or _create_key()
    key: str = cache["signing_key"]
    return key


def copy_secret_key(connection: Connection, secret_key: str) -> None:
    """Store `secret_key` as the signing key, only in a database that signed with the secret key."""
    connection.execute(
        update(SigningKey).where(SigningKey.value.is_(None)).values(value=secret_key)
    )


def _create_key() -> str:
    """Commit on a separate connection, since the caller may show a value and then roll back."""
    with db.engine.begin() as connection:
        connection.exec_driver_sql("SET LOCAL role = none")
        copy_secret_key(connection, get_secret_key())
        statement = insert(SigningKey).values(id=1, value=generate_token())
        connection.execute(statement.on_conflict_do_nothing())
        key = connection.scalar(select(SigningKey.value))
    assert key is not None
    return key
