"""The upsert's row structs, which are sent as JSON, must name exactly their tables' columns."""

import pytest

from app.orders.models import Order, OrderAlias, OrderItem, StatusChange
from app.orders.storage import AliasRow, HistoryRow, ItemRow, OrderRow


@pytest.mark.parametrize(
    ("row_type", "model"),
    [(OrderRow, Order), (ItemRow, OrderItem), (HistoryRow, StatusChange), (AliasRow, OrderAlias)],
)
def test_a_row_struct_has_the_columns_of_its_table(row_type, model):
    assert set(row_type.__struct_fields__) == set(model.__table__.columns.keys())
