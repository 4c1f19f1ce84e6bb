from app.core.db import db
from app.core.tenancy import select_for_account
from app.stock.models import StockItem, StockPicture
from tests.support.stock import make_source, save_stock


def create_route_rows(merchant):
    save_stock(make_source(merchant), {"CAFE": 3})
    item = db.session.scalars(select_for_account(StockItem)).first()
    picture = StockPicture(account_id=item.account_id, url="http://127.0.0.1/", thumbnail=b"RIFF")
    db.session.add(picture)
    db.session.commit()
    return {
        "stock_item_id": item.id,
        "stock_source_id": item.source_id,
        "stock_picture_id": picture.id,
    }
