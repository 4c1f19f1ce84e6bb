"""Writes the stock page's rows as CSV."""

import csv
import io
from collections.abc import Iterable, Mapping, Sequence

from flask_babel import gettext as _

from app.core.text import escape_csv_text
from app.stock.labels import STATUS_LABELS, format_level
from app.stock.products import Product, ProductItem

MAX_DOWNLOAD_ROWS = 5000


def build_csv(
    products: Iterable[Product], source_names: Mapping[int, str], default_threshold: int
) -> bytes:
    file = io.StringIO()
    writer = csv.writer(file, delimiter=";")
    headings = [_("SKU"), _("Product"), _("Status"), _("Low at")]
    writer.writerow([*headings, *map(escape_csv_text, source_names.values())])
    status_labels = {status: str(label) for status, (label, _tone) in STATUS_LABELS.items()}
    for product in products:
        item = product.first_item
        writer.writerow([
            escape_csv_text(item.sku or ""),
            escape_csv_text(item.title),
            status_labels[product.status],
            default_threshold if item.threshold is None else item.threshold,
            *(_format_cell(product.items_by_source.get(id_, [])) for id_ in source_names),
        ])  # fmt: skip
    # Without a byte order mark, Excel does not decode UTF-8.
    return file.getvalue().encode("utf-8-sig")


def _format_cell(items: Sequence[ProductItem]) -> str:
    """Several listings of one SKU may share their stock, so they are not summed."""
    texts = [format_level(item) if item.quantity is None else str(item.quantity) for item in items]
    has_omitted_items = bool(items) and items[0].sibling_count > len(items)
    return " | ".join([*texts, "…"] if has_omitted_items else texts)
