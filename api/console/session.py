"""The session cookie. It is signed with the admin token, so a new token ends every session."""

import hmac
import secrets
import time
from dataclasses import dataclass
from urllib.parse import quote, unquote

from fastapi import Request

from rota.domain.settings.deployment import AuthSettings

COOKIE = "rota_console"
LIFE_S = 12 * 3600
NAMELESS = "the console"


@dataclass(frozen=True)
class Session:
    author: str
    expires_at: int
    nonce: str
    auth: AuthSettings

    @classmethod
    def begin(cls, author: str, auth: AuthSettings) -> "Session":
        return cls(author or NAMELESS, int(time.time()) + LIFE_S, secrets.token_hex(12), auth)

    @classmethod
    def of(cls, request: Request) -> "Session | None":
        signed, _, signature = request.cookies.get(COOKIE, "").rpartition(":")
        auth = request.state.services.settings.auth
        if not is_same(signature, _sign(auth, "cookie", signed)):
            return None
        author, expires_at, nonce = signed.split(":")
        session = cls(unquote(author), int(expires_at), nonce, auth)
        return session if session.expires_at > time.time() else None

    @property
    def cookie(self) -> str:
        signed = f"{quote(self.author, safe='')}:{self.expires_at}:{self.nonce}"
        return f"{signed}:{_sign(self.auth, 'cookie', signed)}"

    @property
    def csrf_token(self) -> str:
        return _sign(self.auth, "csrf", self.nonce)

    def seal(self, previewed: str) -> str:
        """Proof that this session was shown a preview of exactly this."""
        return _sign(self.auth, "preview", f"{self.nonce}:{previewed}")


def is_same(given: str, expected: str) -> bool:
    return hmac.compare_digest(given.encode(), expected.encode())


def _sign(auth: AuthSettings, purpose: str, text: str) -> str:
    assert auth.admin_token is not None
    key = auth.admin_token.get_secret_value().encode()
    return hmac.new(key, f"console {purpose} {text}".encode(), "sha256").hexdigest()
