"""Who may call what. Secrets are compared in constant time."""

from base64 import b64encode
from hmac import compare_digest

from fastapi import HTTPException, Request
from pydantic import SecretStr

from rota.domain.settings.deployment import AuthSettings


def matches_secret(given: bytes, secret: SecretStr | None) -> bool:
    return secret is not None and compare_digest(given, secret.get_secret_value().encode())


async def require_admin(request: Request) -> None:
    auth = _auth_of(request)
    if not matches_secret(_credentials(request, "bearer"), auth.admin_token):
        raise HTTPException(
            401,
            "missing or wrong token; send `Authorization: Bearer` with auth.admin_token",
            {"www-authenticate": "Bearer"},
        )


async def require_fleet(request: Request) -> None:
    auth = _auth_of(request)
    assert auth.fleet_password is not None
    expected = b64encode(f"{auth.fleet_user}:{auth.fleet_password.get_secret_value()}".encode())
    if not compare_digest(_credentials(request, "basic"), expected):
        raise HTTPException(
            401,
            "missing or wrong credentials; send auth.fleet_user and auth.fleet_password",
            {"www-authenticate": 'Basic realm="rota"'},
        )


def _credentials(request: Request, scheme: str) -> bytes:
    given_scheme, _, credentials = request.headers.get("authorization", "").partition(" ")
    return credentials.strip().encode("latin-1") if given_scheme.lower() == scheme else b""


def _auth_of(request: Request) -> AuthSettings:
    auth: AuthSettings = request.state.services.settings.auth
    return auth
