"""Where requests go: the URL, headers, TLS settings and proxy, checked once for both transports."""

import base64
import errno
import re
import socket
import ssl
import urllib.request
from collections.abc import Mapping
from os import PathLike, fspath, strerror
from pathlib import Path

import httpx

from llmperf_sdk._errors import ConfigError, explain
from llmperf_sdk._protocols.reply import ErrorKind
from llmperf_sdk.http._secrets import HIDDEN

Verify = bool | str | PathLike[str] | ssl.SSLContext
Cert = str | PathLike[str] | tuple[str | PathLike[str], str | PathLike[str]] | None

_HEADER_NAME = re.compile(r"[\w!#$%&'*+.^`|~-]+", re.ASCII)
_HEADER_VALUE = re.compile(r"[\t\x20-\x7e]*")
_OUR_OWN_LIMITS = (errno.EMFILE, errno.ENFILE, errno.ENOBUFS, errno.ENOMEM, errno.EADDRNOTAVAIL)


def parse_url(url: object) -> httpx.URL:
    """The error does not quote the URL, which may hold a credential."""
    try:
        parsed = httpx.URL(str(url).strip())
        if parsed.scheme in ("http", "https") and parsed.host and 0 < (parsed.port or 1) < 65536:
            parsed.raw_host.decode().encode("idna")
            return parsed.copy_with(fragment=None)
    except (httpx.InvalidURL, ValueError):
        pass
    raise ConfigError(
        "url must have http:// or https://, a host and a valid port, like http://127.0.0.1:8000/v1"
    )


def origin(url: httpx.URL) -> tuple[str, str, int]:
    return url.scheme, url.raw_host.decode(), url.port or (443 if url.scheme == "https" else 80)


def join(base: httpx.URL, path: str) -> httpx.URL:
    """Keeps the base's path and query. The userinfo goes in a header instead."""
    before, _, query = base.raw_path.partition(b"?")
    extended = base.copy_with(userinfo=b"", raw_path=before.rstrip(b"/") + path.encode() or b"/")
    return extended.copy_with(query=query) if query else extended


def shown(url: httpx.URL) -> str:
    query = "&".join(f"{name}={HIDDEN}" if value else HIDDEN for name, value in url.params.multi_items())
    return f"{url.copy_with(userinfo=b'', query=None)}?{query}".removesuffix("?")


def basic_auth(url: httpx.URL) -> dict[str, str]:
    if not url.userinfo:
        return {}
    return {"authorization": f"Basic {base64.b64encode(f'{url.username}:{url.password}'.encode()).decode()}"}


def suspects_in(url: httpx.URL) -> list[tuple[str, str]]:
    """The named values that may be credentials."""
    userinfo = [("password", url.password or url.username), ("user", url.username)]
    return [*userinfo, *basic_auth(url).items(), *url.params.multi_items()]


def suspects_in_proxy(proxy: str | None) -> list[tuple[str, str]]:
    try:
        return suspects_in(httpx.URL(proxy or ""))
    except httpx.InvalidURL:  # the transport refuses it
        return []


def clean_headers(headers: Mapping[str, str]) -> dict[str, str]:
    if not isinstance(headers, Mapping):
        raise ConfigError(f"headers must be a mapping of names to text, not {type(headers).__name__}")
    for name, value in headers.items():
        if not isinstance(name, str) or not _HEADER_NAME.fullmatch(name):
            raise ConfigError("a header's name may hold only letters, digits and hyphens, with no colon")
        if not isinstance(value, str) or not _HEADER_VALUE.fullmatch(value.strip()):
            raise ConfigError(f"the header {name} must be printable ASCII text on one line")
        if name.lower() in ("content-length", "transfer-encoding"):
            raise ConfigError(f"the header {name} is set for each request, and cannot be given")
    return {name.lower(): value.strip() for name, value in headers.items()}


def tls_context(verify: Verify, cert: Cert) -> ssl.SSLContext:
    if cert is not None and isinstance(verify, ssl.SSLContext):
        raise ConfigError("with an SSL context as verify, load the client certificate into that context")
    context = _trusting(verify)
    try:
        if cert is not None:
            certificate, key = cert if isinstance(cert, tuple | list) else (cert, None)
            context.load_cert_chain(certificate, key, password="")  # else OpenSSL asks at the terminal
    except (OSError, TypeError, ValueError) as error:
        raise ConfigError(f"cert: cannot load a certificate and its unencrypted key: {error}") from None
    return context


def _trusting(verify: Verify) -> ssl.SSLContext:
    if isinstance(verify, ssl.SSLContext):
        return verify
    if isinstance(verify, bool):
        return httpx.create_ssl_context(verify=verify)
    try:
        if Path(verify).is_dir():
            return ssl.create_default_context(capath=fspath(verify))
        return ssl.create_default_context(cafile=fspath(verify))
    except (OSError, TypeError) as error:
        raise ConfigError(f"verify: cannot load certificates from {verify}: {error}") from None


def proxy_for(url: httpx.URL) -> str | None:
    """By HTTP_PROXY, HTTPS_PROXY, ALL_PROXY and NO_PROXY, in either case."""
    proxies = urllib.request.getproxies_environment()
    scheme, host, port = origin(url)
    bypass = urllib.request.proxy_bypass_environment  # type: ignore[attr-defined]
    if any(bypass(name, proxies) for name in (f"{host}:{port}", f"[{host}]:{port}")):
        return None
    proxy = proxies.get(scheme) or proxies.get("all")
    return proxy if not proxy or "://" in proxy else f"http://{proxy}"


def connect_failure(error: BaseException, url: httpx.URL) -> tuple[ErrorKind, str]:
    """Whose fault a failure to connect was, and words for it."""
    while isinstance(error, BaseExceptionGroup) or not _is_system_error(error):
        deeper = error.exceptions[0] if isinstance(error, BaseExceptionGroup) else None
        if not (deeper := deeper or error.__cause__ or error.__context__):
            break
        error = deeper
    target = f"cannot connect to {url.netloc.decode()}"
    if isinstance(error, ssl.SSLCertVerificationError):
        remedy = "set verify to your CA's file, or to False to skip the check"
        return "connection", f"{target}: its certificate was refused ({error.verify_message}); {remedy}"
    if isinstance(error, ssl.SSLError):
        return "connection", f"{target}: TLS failed ({error.reason}); does the server speak plain http://?"
    if isinstance(error, socket.gaierror):
        return "connection", f"{target}: the host name is unknown ({error.strerror})"
    if isinstance(error, OSError) and error.errno:
        return (
            "client" if error.errno in _OUR_OWN_LIMITS else "connection",
            f"{target}: {strerror(error.errno)}",
        )
    return "connection", f"{target}: {explain(error)}"


def _is_system_error(error: BaseException) -> bool:
    return isinstance(error, OSError) and error.errno is not None
