"""Reads OLLAMA_HOST, which is a listening address as often as a URL."""

import os

import httpx

CLOUD = "https://ollama.com"
LOCAL = "http://127.0.0.1:11434"
_ANY_INTERFACE = {"0.0.0.0": "127.0.0.1", "::": "::1"}


def configured_url() -> str | None:
    """Return the URL in OLLAMA_HOST, or None if it is not set. Raise ValueError if it is no address."""
    value = os.environ.get("OLLAMA_HOST", "").strip().strip("\"'")
    if not value:
        return None
    if value == "ollama.com":
        return CLOUD
    if "://" not in value:
        address, slash, path = value.partition("/")
        if address.count(":") > 1 and not {"[", "@"} & set(address):
            address = f"[{address}]"
        elif address.startswith(":"):
            address = f"127.0.0.1{address}"
        if address.endswith("]") or ":" not in address.rpartition("@")[2]:
            address += ":11434"
        value = f"http://{address}{slash}{path}"
    try:
        url = httpx.URL(value)
    except httpx.InvalidURL:
        raise ValueError from None
    if url.scheme not in ("http", "https") or not url.host or not 0 < (url.port or 1) < 65536:
        raise ValueError
    return str(url.copy_with(host=_ANY_INTERFACE.get(url.host, url.host)))
