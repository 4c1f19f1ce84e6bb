"""The signing key of a new installation."""

from app.core.db import db
from app.core.secrets import get_secret_key
from app.core.signing_key import get_signing_key


def test_new_key_is_independent_of_the_secret_key_and_survives_a_rollback(app, configure):
    key = get_signing_key()
    db.session.rollback()
    assert key != get_secret_key()
    configure(LOJAVIVA_SECRET_KEY="another invented secret key")
    with app.app_context():
        assert get_signing_key() == key
