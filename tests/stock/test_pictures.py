"""Product pictures: their limits, fetching, serving and pruning."""

import io
from datetime import timedelta

import pytest
from flask import Flask, current_app, redirect
from PIL import Image

from app.core import clock
from app.core.db import db
from app.core.http import client
from app.core.http.errors import UpstreamError
from app.core.tenancy import select_for_account
from app.monitoring.services import delete_monitor
from app.stock.models import StockPicture
from app.stock.persistence import refresh_outdated_summaries
from app.stock.pictures import services, worker
from app.stock.pictures.thumbnails import InvalidImageError, create_thumbnail
from tests.stock.conftest import run_stock_check
from tests.support.monitors import make_monitor
from tests.support.stock import build_stock_level, save_stock


def encode_image(image_format, mode="RGB", size=(300, 200), **options):
    file = io.BytesIO()
    Image.new(mode, size).save(file, image_format, **options)
    return file.getvalue()


def fetch_pictures(time_machine):
    time_machine.move_to(clock.now() + timedelta(seconds=10))
    db.session.commit()
    with current_app.app_context():
        worker.fetch_due_pictures()
    db.session.expire_all()


def get_pictures_by_name():
    pictures = db.session.scalars(select_for_account(StockPicture))
    return {picture.url.rpartition("/")[2]: picture for picture in pictures}


@pytest.fixture
def picture_host(serve):
    app = Flask(__name__)
    responses = {
        "ok": lambda: encode_image("PNG"),
        "moved": lambda: redirect("/ok"),
        "loop": lambda: redirect("/loop"),
        "file": lambda: redirect("file:///ok"),
        "svg": lambda: "<svg xmlns='http://www.w3.org/2000/svg'/>",
        "large": lambda: bytes(worker.MAX_PICTURE_BYTES + 1),
        "busy": lambda: ("", 503),
    }
    app.get("/<name>")(lambda name: responses[name]())
    return serve(app)


def save_pictures(source, host, *names):
    save_stock(
        source,
        [
            build_stock_level(f"Sku-{index}", 9, picture_url=f"{host}/{name}")
            for index, name in enumerate(names)
        ],
    )


@pytest.mark.parametrize(
    ("image_format", "mode"),
    [
        ("JPEG", "CMYK"),
        ("PNG", "LA"),
        ("PNG", "1"),
        ("GIF", "P"),
        ("WEBP", "RGBA"),
        ("AVIF", "RGB"),
    ],
)
def test_a_thumbnail_is_a_small_webp(image_format, mode):
    thumbnail = Image.open(io.BytesIO(create_thumbnail(encode_image(image_format, mode))))
    assert (thumbnail.format, thumbnail.size) == ("WEBP", (128, 85))


def test_a_thumbnail_is_upright_and_has_no_metadata():
    exif = Image.Exif()
    exif[0x0112] = 6  # orientation: rotated by 90 degrees
    thumbnail = Image.open(io.BytesIO(create_thumbnail(encode_image("JPEG", exif=exif))))
    assert (thumbnail.size, dict(thumbnail.getexif())) == ((85, 128), {})


def test_it_rejects_invalid_and_oversized_images():
    jpeg = encode_image("JPEG")
    oversized = encode_image("PNG", "1", (5001, 5000))
    for data in (b"", jpeg[:700], jpeg + b"\xff\xda" * 100, encode_image("TIFF"), oversized):
        with pytest.raises(InvalidImageError):
            create_thumbnail(data)


def test_it_applies_the_address_policy(merchant, picture_host, monkeypatch):
    monkeypatch.setattr(client, "is_address_allowed", lambda *_: False)
    with pytest.raises(UpstreamError) as error:
        worker.download_picture(f"{picture_host}/ok")
    assert error.value.code == "address_refused"


def test_it_serves_valid_pictures_to_their_account_and_prunes_them(
    merchant, other_tenant, source, picture_host, time_machine
):
    save_pictures(source, picture_host, "ok", "moved", "loop", "file", "svg", "large")
    fetch_pictures(time_machine)
    pictures = get_pictures_by_name()
    assert {name for name in pictures if pictures[name].thumbnail} == {"ok", "moved"}
    assert {name for name in pictures if not pictures[name].due_at} == {"ok", "moved"}
    response = merchant.client.get("/stock")
    url, _ = [image.attributes["src"] for image in response.page.css("#stock-items img")]
    assert picture_host not in response.text
    with current_app.test_request_context():
        assert services.find_picture_urls(["SKU-0", "Sku-4", None]) == {"SKU-0": url}
    served = merchant.client.get(url)
    assert (served.mimetype, served.cache_control.private) == ("image/webp", True)
    assert other_tenant.client.get(url).status_code == 404
    save_pictures(source, picture_host, *["ok"] * 6)
    assert list(get_pictures_by_name()) == ["ok"]
    delete_monitor(source.monitor)
    db.session.commit()
    refresh_outdated_summaries()
    assert get_pictures_by_name() == {}


def test_it_limits_the_count_and_backs_off_from_a_failing_host(
    source, picture_host, time_machine, monkeypatch
):
    monkeypatch.setattr(services, "MAX_PICTURES_PER_ACCOUNT", 2)
    save_pictures(source, picture_host, "busy", "ok", "moved")
    fetch_pictures(time_machine)
    assert {name: row.attempts for name, row in get_pictures_by_name().items()} == {
        "busy": 1,
        "ok": 0,
    }
    time_machine.move_to(clock.now() + timedelta(minutes=5))
    fetch_pictures(time_machine)
    assert get_pictures_by_name()["ok"].thumbnail


def test_it_fetches_a_storefronts_pictures(merchant, woocommerce_storefront, time_machine):
    run_stock_check(make_monitor(merchant, woocommerce_storefront.url, "stock"))
    fetch_pictures(time_machine)
    assert get_pictures_by_name()["cafe-especial.png"].thumbnail
