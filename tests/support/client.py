"""A Flask test client that handles login and CSRF, and checks every HTML response."""

import contextvars
from collections import Counter

from flask import has_app_context
from flask.testing import FlaskClient
from itsdangerous import URLSafeTimedSerializer
from selectolax.lexbor import LexborHTMLParser

from app.core.db import db

CSRF_SEED = "seed"


class Client(FlaskClient):
    def log_in(self, user):
        with self.session_transaction() as session:
            session.update(_user_id=user.get_id(), _fresh=True)
        return self

    def attach_csrf_token(self):
        with self.session_transaction() as session:
            session["csrf_token"] = CSRF_SEED
        signer = URLSafeTimedSerializer(self.application.secret_key, salt="wtf-csrf-token")
        self.csrf_token = self.environ_base["HTTP_X_CSRFTOKEN"] = signer.dumps(CSRF_SEED)
        return self

    def open(self, *args, **kwargs):
        """Commit the test's session, then run the request in its own, as in production."""
        if has_app_context():
            db.session.commit()
        if isinstance(kwargs.get("data"), dict) and hasattr(self, "csrf_token"):
            kwargs["data"] = {"csrf_token": self.csrf_token} | kwargs["data"]
        kwargs.setdefault("buffered", True)
        response = contextvars.Context().run(super().open, *args, **kwargs)
        response.request.input_stream.close()  # Werkzeug spools a large body to a temporary file
        if has_app_context():
            db.session.expire_all()
        if response.mimetype == "text/html":
            response.page = LexborHTMLParser(response.text)
            response.page_text = " ".join(response.page.body.text(separator=" ").split())
            check_page(response)
        return response


def check_page(response):
    ids = Counter(node.id for node in response.page.css("[id]"))
    assert not [name for name, count in ids.items() if count > 1], "duplicate element ids"
    # The Content-Security-Policy would block these in a browser.
    assert not response.page.css("script:not([src]), style, [style], [onclick]")
