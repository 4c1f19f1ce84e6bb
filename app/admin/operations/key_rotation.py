"""Verifies the encryption keys against the database, and re-encrypts data with a new key."""

from cryptography.fernet import InvalidToken
from sqlalchemy import Column, LargeBinary, bindparam, select, type_coerce, update
from sqlalchemy.dialects.postgresql import insert

from app.admin.operations.models import KeyCheck
from app.core.db import Model, db
from app.core.errors import ServiceError
from app.core.secrets import EncryptedJSON, get_cipher
from app.core.tenancy import all_accounts

_BATCH_SIZE = 200


def require_matching_key() -> None:
    """Raise unless a key decrypts `KeyCheck`: other machines could not read this one's writes."""
    try:
        with all_accounts():
            statement = insert(KeyCheck).values(id=1, ciphertext="Lojaviva")
            db.session.execute(statement.on_conflict_do_nothing())
            db.session.scalar(select(KeyCheck.ciphertext))
            db.session.commit()
    except InvalidToken:
        raise ServiceError(
            "This database was encrypted with another key: set LOJAVIVA_ENCRYPTION_KEYS to it, "
            "or put its keys.json in the data folder."
        ) from None


def reencrypt_all_columns() -> int:
    """Re-encrypt all values with the first key, committing each batch. Return the value count."""
    columns = [column for table in Model.metadata.tables.values() for column in table.columns]
    with all_accounts():
        return sum(
            _reencrypt_column(column)
            for column in columns
            if isinstance(column.type, EncryptedJSON)
        )


def _reencrypt_column(column: Column[object]) -> int:
    table, cipher, value_count = column.table, get_cipher(), 0
    [id_column] = table.primary_key
    # Lock the rows, so that a concurrent token refresh is not overwritten with the old value.
    first_batch_query = batch_query = (
        select(id_column, type_coerce(column, LargeBinary))
        .where(column.is_not(None))
        .order_by(id_column)
        .limit(_BATCH_SIZE)
        .with_for_update(key_share=True)
    )
    update_statement = (
        update(table)
        .where(id_column == bindparam("row"))
        .values({column: bindparam("token", type_=LargeBinary)})
    )
    while rows := db.session.execute(batch_query).all():
        db.session.execute(
            update_statement,
            [{"row": row, "token": cipher.rotate(ciphertext)} for row, ciphertext in rows],
        )
        db.session.commit()
        value_count += len(rows)
        batch_query = first_batch_query.where(id_column > rows[-1][0])
    return value_count
