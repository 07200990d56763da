"""Authorization: logging in to protected servers, and protecting ours. Needs `trio-mcp[auth]`."""

from importlib import import_module
from typing import TYPE_CHECKING

from ._errors import AuthError, LoginRequired

# A server that checks static tokens imports neither httpx nor a JOSE library.
_HOMES = {
    "JwtVerifier": "_jwt",
    "ClientCredentials": "_machines",
    "EnterpriseAuth": "_machines",
    "JwtBearer": "_machines",
    "OAuth": "_oauth",
    "ResourceServer": "_resource",
    "StaticTokens": "_resource",
    "FileStore": "_store",
    "Login": "_store",
    "MemoryStore": "_store",
    "TokenStore": "_store",
}

if TYPE_CHECKING:
    from ._jwt import JwtVerifier
    from ._machines import ClientCredentials, EnterpriseAuth, JwtBearer
    from ._oauth import OAuth
    from ._resource import ResourceServer, StaticTokens
    from ._store import FileStore, Login, MemoryStore, TokenStore
else:

    def __getattr__(name):
        if name not in _HOMES:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        try:
            value = globals()[name] = getattr(import_module(f".{_HOMES[name]}", __name__), name)
        except ModuleNotFoundError as error:
            message = f"{__name__}.{name} needs {error.name}: pip install 'trio-mcp[auth]'"
            raise ModuleNotFoundError(message, name=error.name) from None
        return value

    def __dir__():
        return __all__


__all__ = [
    "AuthError",
    "ClientCredentials",
    "EnterpriseAuth",
    "FileStore",
    "JwtBearer",
    "JwtVerifier",
    "Login",
    "LoginRequired",
    "MemoryStore",
    "OAuth",
    "ResourceServer",
    "StaticTokens",
    "TokenStore",
]
