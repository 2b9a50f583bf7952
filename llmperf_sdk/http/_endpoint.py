"""Where requests go: the URL, headers, TLS settings and proxy, checked once for both transports."""

import base64
import errno
import ipaddress
import re
import socket
import ssl
import urllib.request
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from os import PathLike, fspath, strerror
from pathlib import Path
from typing import Any

import httpx

from llmperf_sdk._core.errors import ConfigError, explain
from llmperf_sdk._core.mask import is_credential_name
from llmperf_sdk._core.reply_log import ErrorKind
from llmperf_sdk._core.results.notes import MAX_NOTES

Origin = tuple[str, str, int]
Verify = bool | str | PathLike[str] | ssl.SSLContext
Cert = str | PathLike[str] | tuple[str | PathLike[str], str | PathLike[str]] | None

_HEADER_NAME = re.compile(r"[\w!#$%&'*+.^`|~-]+", re.ASCII)
_HEADER_VALUE = re.compile(r"[\t\x20-\x7e]*")
_PROTOCOL_HEADERS = "accept accept-encoding connection content-length content-type host user-agent".split()
_LOOPBACK_NAMES = ("localhost", "localhost.localdomain", "ip6-localhost", "ip6-loopback")
_OUR_OWN_LIMITS = (errno.EMFILE, errno.ENFILE, errno.ENOBUFS, errno.ENOMEM, errno.EADDRNOTAVAIL)


def parse_url(url: object) -> httpx.URL:
    """Parse a URL. The error for a bad one does not quote it, since it may hold a credential."""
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


def origin(url: httpx.URL) -> Origin:
    return url.scheme, url.raw_host.decode(), url.port or (443 if url.scheme == "https" else 80)


def join(base: httpx.URL, path: str) -> httpx.URL:
    """Append a path, and keep the base's path and query. The userinfo goes in a header instead."""
    before, _, query = base.raw_path.partition(b"?")
    extended = base.copy_with(userinfo=b"", raw_path=before.rstrip(b"/") + path.encode() or b"/")
    return extended.copy_with(query=b"&".join(filter(None, [extended.query, query]))) if query else extended


def route_of(path: str, routes: Sequence[str]) -> str:
    return next((route for route in routes if path.rstrip("/").endswith(route)), "")


def without_route(url: httpx.URL, routes: Sequence[str]) -> tuple[httpx.URL, str]:
    """Return a base URL, and the route that was written after it, if any."""
    path, mark, query = url.raw_path.decode().partition("?")
    if not (route := route_of(path, routes)):
        return url, ""
    return url.copy_with(
        raw_path=f"{path.rstrip('/').removesuffix(route) or '/'}{mark}{query}".encode()
    ), route


def basic_auth(url: httpx.URL) -> dict[str, str]:
    if not url.userinfo:
        return {}
    return {"authorization": f"Basic {base64.b64encode(f'{url.username}:{url.password}'.encode()).decode()}"}


def credential_headers(headers: Mapping[str, str]) -> dict[str, str]:
    """Return the headers that could hold a credential, which leaves out those that HTTP itself defines."""
    return {name: value for name, value in headers.items() if name not in _PROTOCOL_HEADERS}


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
        try:
            return httpx.create_ssl_context(verify=verify)
        except OSError as error:
            raise ConfigError(f"cannot load the certificates that SSL_CERT_FILE names: {error}") from None
    try:
        if Path(verify).is_dir():
            return ssl.create_default_context(capath=fspath(verify))
        return ssl.create_default_context(cafile=fspath(verify))
    except (OSError, TypeError) as error:
        raise ConfigError(f"verify: cannot load certificates from {verify}: {error}") from None


def proxy_for(url: str, proxy: str | None = None) -> str | None:
    """Return the proxy to reach a URL through: the one given, or else the environment's.

    The environment's is read from HTTP_PROXY, HTTPS_PROXY, ALL_PROXY and NO_PROXY, in either case, and is
    never used for this machine.
    """
    if proxy is not None:
        if not isinstance(proxy, str) or not proxy.strip():
            raise ConfigError("proxy must be a URL, such as http://proxy.example:3128")
        return _with_scheme(proxy.strip())
    scheme, host, port = origin(parse_url(url))
    if _is_this_machine(host):
        return None
    proxies = urllib.request.getproxies_environment()
    if any(_bypasses(entry.strip(), scheme, host, port) for entry in proxies.get("no", "").split(",")):
        return None
    proxy = proxies.get(scheme) or proxies.get("all")
    return _with_scheme(proxy) if proxy else None


def _bypasses(entry: str, scheme: str, host: str, port: int) -> bool:
    """Tell whether an entry of NO_PROXY covers a host: "*", a domain, an address or a range."""
    entry = entry.removeprefix(f"{scheme}://").removeprefix("*.").rstrip("/")
    with suppress(ValueError):
        return ipaddress.ip_address(host) in ipaddress.ip_network(entry, strict=False)
    bypass = urllib.request.proxy_bypass_environment  # type: ignore[attr-defined]
    return any(bypass(name, {"no": entry}) for name in (f"{host}:{port}", f"[{host}]:{port}"))


@contextmanager
def refusing_bad_proxy() -> Iterator[None]:
    """Word httpx's refusal of a proxy without the URL, which may hold a password."""
    try:
        yield
    except (ValueError, httpx.InvalidURL, ImportError) as error:
        cause = error if isinstance(error, ImportError) else "it is not a proxy's URL"
        raise ConfigError(f"the proxy cannot be used: {cause}") from None


def _with_scheme(proxy: str) -> str:
    return proxy if "://" in proxy else f"http://{proxy}"


def _is_this_machine(host: str) -> bool:
    name = host.lower().removesuffix(".")
    if name.endswith(".localhost") or name in (*_LOOPBACK_NAMES, socket.gethostname().lower()):
        return True
    try:  # the system also reads short forms, such as 127.1
        numeric = socket.getaddrinfo(name, None, flags=socket.AI_NUMERICHOST)[0][4][0]
    except OSError:
        return False
    address = ipaddress.ip_address(numeric)
    address = getattr(address, "ipv4_mapped", None) or address
    return address.is_loopback or address.is_unspecified


def connect_failure(error: BaseException, url: httpx.URL) -> tuple[ErrorKind, str]:
    """Return the kind of a failure to connect, and its message."""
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


def names_to_keep(names: object) -> tuple[str, ...]:
    """Return the names of ``keep_headers`` in lower case, or raise ConfigError."""
    listed: list[Any] = [names] if isinstance(names, str) or not isinstance(names, Iterable) else list(names)
    if len(listed) > MAX_NOTES or not all(isinstance(name, str) and name.strip() for name in listed):
        raise ConfigError(f"keep_headers must be up to {MAX_NOTES} names of headers")
    if secret := [name for name in listed if is_credential_name(name)]:
        raise ConfigError(f"keep_headers would put a credential in the records: {', '.join(secret)}")
    return tuple(name.strip().lower() for name in listed)
