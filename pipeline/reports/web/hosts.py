"""The guard of our HTTP servers against other sites that reach loopback through the user's browser."""

from urllib.parse import urlsplit

LOOPBACK = "127.0.0.1"
LOOPBACK_NAMES = frozenset({"localhost", LOOPBACK, "::1"})


def is_loopback_request(host: str | None, origin: str | None, bound_name: str = LOOPBACK) -> bool:
    """`host` and `origin` are the request's headers: DNS rebinding shows in one, a WebSocket in the other."""
    urls = [f"//{host or ''}", *([] if origin is None else [origin])]
    try:
        return all(urlsplit(url).hostname in {*LOOPBACK_NAMES, bound_name.lower()} for url in urls)
    except ValueError:
        return False
