"""Signed, expiring sessions, which any replica can check."""

import hmac
import secrets
import time
from dataclasses import dataclass, field

SECONDS = 7 * 24 * 3600


@dataclass(frozen=True)
class Sessions:
    """Makes and checks session cookies, which the console's token signs."""

    token: str = field(repr=False)

    @property
    def cookie_name(self) -> str:
        """A cookie name unique to the project, since browsers share cookies between ports."""
        return f"cereals-{self._sign('cookie')[:6]}"

    def is_token(self, given: str) -> bool:
        return _equal(given.strip(), self.token.strip())

    def new_session(self) -> str:
        body = f"{int(time.time()) + SECONDS}-{secrets.token_hex(8)}"
        return f"{body}.{self._sign(f'session {body}')}"

    def is_live(self, session: str) -> bool:
        body, _, signature = session.partition(".")
        signed = _equal(signature, self._sign(f"session {body}"))
        return signed and int(body.partition("-")[0]) > time.time()

    def csrf_token(self, session: str) -> str:
        """The CSRF token that this session's forms must carry."""
        return self._sign(f"form {session}")

    def is_csrf_token(self, given: str, session: str) -> bool:
        return _equal(given, self.csrf_token(session))

    def _sign(self, message: str) -> str:
        return hmac.digest(self.token.encode(), message.encode(), "sha256").hex()


def _equal(one: str, other: str) -> bool:
    return hmac.compare_digest(one.encode(errors="replace"), other.encode(errors="replace"))
