"""Signal receivers of `app.connections`."""

from app.accounts.models import Store
from app.connections import services
from app.core.db import db


def disconnect_store(store: Store) -> None:
    """Delete the connections of a store that is being deleted."""
    for connection in db.session.scalars(
        services.select_connections().filter_by(store_id=store.id)
    ).all():
        services.delete_connection(connection)
