"""Signed, expiring sessions. Nothing is stored, so any replica knows them all."""

import hmac
import secrets
import time
from dataclasses import dataclass, field

SECONDS = 7 * 24 * 3600


@dataclass(frozen=True)
class Sessions:
    """Changing the token ends every session."""

    token: str = field(repr=False)

    @property
    def cookie(self) -> str:
        """Browsers share cookies between ports, so each project's has a name of its own."""
        return f"cereals-{self._sign('cookie')[:6]}"

    def is_token(self, given: str) -> bool:
        return _same(given.strip(), self.token.strip())

    def begin(self) -> str:
        body = f"{int(time.time()) + SECONDS}-{secrets.token_hex(8)}"
        return f"{body}.{self._sign(f'session {body}')}"

    def is_live(self, session: str) -> bool:
        body, _, signature = session.partition(".")
        signed = _same(signature, self._sign(f"session {body}"))
        return signed and int(body.partition("-")[0]) > time.time()

    def proof(self, session: str) -> str:
        """What a form carries to show that it came from one of this session's pages."""
        return self._sign(f"form {session}")

    def is_proof(self, given: str, session: str) -> bool:
        return _same(given, self.proof(session))

    def _sign(self, message: str) -> str:
        return hmac.digest(self.token.encode(), message.encode(), "sha256").hex()


def _same(one: str, other: str) -> bool:
    return hmac.compare_digest(one.encode(errors="replace"), other.encode(errors="replace"))
