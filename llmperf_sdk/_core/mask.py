"""Keeps credentials out of whatever is recorded, shown or raised. It never changes what is sent."""

import base64
import re
import traceback
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import cached_property
from hashlib import sha256
from itertools import pairwise
from typing import Any
from urllib.parse import unquote, unquote_plus

from llmperf_sdk._core.echoes import remove_echoes, without_prompt
from llmperf_sdk._core.errors import LLMPerfError, explain

HIDDEN = "***"
_SHORTEST_CREDENTIAL = 3
_SHORTEST_SUSPECT = 8

_CREDENTIAL_NAME = re.compile(
    r"secret|passw|credential|cookie|signature|authoriz|authentic|(?:keys?|token|auth)$"
    r"|(?:^|[^a-z])(?:key|o?auth|sig|pass|pwd|jwt|bearer)(?:$|[^a-z])",
    re.IGNORECASE,
)
# What people give a server that asks for no key.
_PLACEHOLDER = re.compile(
    r"none|null|empty|unused|placeholder|ollama|vllm|openai|llama[.-]?cpp|lm[ _-]?studio|api[ _-]?key"
    r"|(?:sk[ _-])?(?:no|not|your)(?:[ _-](?:a|api|key|here|needed|required|set|used|applicable))+",
    re.IGNORECASE,
)
_COMMON_WORD = re.compile(r".{0,5}|[A-Za-z][a-z]{0,11}|[A-Z]{1,12}|[0-9]{1,11}")
_GENERATED = re.compile(
    r"(?=[a-z]*[0-9])(?=[0-9]*[a-z])[a-z0-9]{12}|[a-z0-9]{24}|[0-9a-f]{8}(?:-[0-9a-f]{4}){3}"
    r"|(?:^|[_-])(?:sk|key|token|secret)[_-][\w-]{8}",
    re.IGNORECASE,
)
_URL = re.compile(
    r"""(?P<scheme>\b[a-z][a-z0-9+.-]{0,15}://)(?:(?P<userinfo>[^/?\#]*)@)?(?P<host>[^/?\#]*)
    (?P<path>[^?\#]*)(?:\?(?P<query>[^\#]*))?""",
    re.IGNORECASE | re.VERBOSE,
)
_SCHEME = re.compile(r"(?P<scheme>bearer|basic|token|key|api-?key) +(?P<credential>.+)", re.IGNORECASE)
_ENTITIES = {"&": "&amp;", "<": "&lt;", ">": "&gt;", '"': "&quot;", "'": "&apos;", " ": r"\+", "+": " "}


class Mask:
    """Hides credentials in text. Set one as a backend's ``mask``, and the SDK applies it to all that leaves.

    ``mask(text)`` is for error messages. It hides every credential, and every other header or query value
    that is long enough to be one. ``mask.data(text)`` is for prompts, replies and settings. It hides only
    values that cannot be there by chance, so a key such as "test" or a header such as "production" is left
    alone. Both know a value in its URL-encoded, JSON-escaped and HTML-escaped spellings too.
    """

    def __init__(self, *credentials: str | None) -> None:
        # Replaced whole on each change, since other threads may be masking.
        self._in_errors: dict[str, _Spellings] = {}
        self._in_data: dict[str, _Spellings] = {}
        self._credentials: frozenset[str] = frozenset()
        self._included: tuple[Callable[[str], str], ...] = ()
        self.add(*credentials)

    def add(self, *credentials: str | None) -> None:
        """Hide these too, such as a token that a login has just given."""
        for value in filter(None, credentials):
            if len(value := value.strip()) >= _SHORTEST_CREDENTIAL and not _PLACEHOLDER.fullmatch(value):
                self._credentials |= {value}
                self._learn(value, in_data=not _COMMON_WORD.fullmatch(value))

    def add_headers(self, headers: Mapping[str, str]) -> None:
        """Hide the credentials among headers, or among other named values that are sent."""
        for name, value in headers.items():
            if is_credential_name(name):
                self.add(*_credentials_in_header(value))
            elif len(value) >= _SHORTEST_SUSPECT:
                for part in (value, *filter(looks_generated, _credentials_in_header(value))):
                    self._learn(part, in_data=looks_generated(part))

    def add_url(self, url: str, *, model: str | None = None) -> None:
        """Hide a URL's userinfo, its query's values, and the parts of its path that look like keys.

        A part of the ``model``'s name is no key, however it looks.
        """
        if not (parts := _URL.search(url)):
            return
        if parts["userinfo"]:
            user, _, password = map(unquote, parts["userinfo"].partition(":"))
            basic = base64.b64encode(f"{user}:{password}".encode(errors="replace")).decode()
            self.add(password or user)
            self.add_headers({"user": user, "authorization": f"Basic {basic}"})
        for before, segment in pairwise(parts["path"].split("/")):
            if unquote(segment) in (model or ""):
                continue
            if looks_generated(unquote(segment)):
                self.add(segment, unquote(segment))
            elif is_credential_name(before):
                self.add_headers({"path": segment})
        for field in (parts["query"] or "").split("&"):
            name, _, value = field.partition("=")
            if not value.strip("="):  # a value with no name
                name, value = "", field
            for spelling in (value, unquote(value), unquote_plus(value)):
                self.add_headers({name: spelling})

    def add_fields(self, fields: object) -> None:
        """Hide the text under names such as "api_key", anywhere in a JSON value."""
        for value in _credentials_in_fields(fields, named=False):
            self.add(*_credentials_in_header(value))

    def __call__(self, text: str, *, prompt: object = None) -> str:
        """Return an error's text without credentials, and without what it quotes of the ``prompt``."""
        for spellings in self._in_errors.values():
            text = spellings.hide(text)
        # A server, or whoever shortened its message, may have left half a key.
        if long_ones := [value for value in self._credentials if looks_generated(value)]:
            text = remove_echoes(text, long_ones, HIDDEN)
        for other in self._included:
            text = _apply(other, text)
        return text if prompt is None else without_prompt(text, prompt)

    def data(self, text: str) -> str:
        """Return a prompt, a reply or a setting without the credentials that are surely such."""
        for spellings in self._in_data.values():
            text = spellings.hide(text)
        for other in self._included:
            text = other.data(text) if isinstance(other, Mask) else _apply(other, text)
        return text

    def url(self, url: str) -> str:
        """Return a URL to show: with no userinfo, no query values and no credential in its path."""
        if not (parts := _URL.match(url)):
            return self(url)
        path = "/".join(HIDDEN if part in self._credentials else part for part in parts["path"].split("/"))
        fields = [field.partition("=") for field in filter(None, (parts["query"] or "").split("&"))]
        query = "&".join(f"{name}={HIDDEN}" if value.strip("=") else HIDDEN for name, _, value in fields)
        return self.data(f"{parts['scheme']}{parts['host']}{path}?{query}".removesuffix("?"))

    def _learn(self, value: str, *, in_data: bool) -> None:
        def extended(known: dict[str, _Spellings]) -> dict[str, _Spellings]:
            more = known | {value: known.get(value) or _Spellings(value)}
            return dict(sorted(more.items(), key=lambda item: len(item[0]), reverse=True))

        self._in_errors = extended(self._in_errors)
        if in_data:
            self._in_data = extended(self._in_data)


def path_id(url: str) -> str:
    """Return a short hash of a URL's path, which tells apart endpoints whose ids are hidden as keys."""
    parts = _URL.match(url)
    return sha256((parts["path"] if parts else url).rstrip("/").encode(errors="replace")).hexdigest()[:6]


class _Spellings:
    """Matches one value, however each of its signs is escaped."""

    def __init__(self, value: str) -> None:
        self._value = value
        self._plain_part = max(re.split("[^A-Za-z0-9]", value), key=len)

    @cached_property
    def _pattern(self) -> re.Pattern[str]:
        """Compiled when first needed, since a signature is new with each request and is seldom echoed."""
        pattern = "".join(map(_any_spelling, self._value))
        if len(self._value) < _SHORTEST_SUSPECT:  # "test" is hidden as a word, and not inside "latest"
            pattern = rf"(?<![\w\\]){pattern}(?!\w)"
        return re.compile(pattern)

    def hide(self, text: str) -> str:
        return self._pattern.sub(HIDDEN, text) if self._plain_part in text else text


def _any_spelling(char: str) -> str:
    if char.isascii() and char.isalnum():
        return char
    code = ord(char)
    percent = "".join(f"%(?:25)?{byte:02x}" for byte in char.encode(errors="replace"))
    escapes = [percent, rf"\\{{1,4}}u{code:04x}", f"&#0*{code};", f"&#x0*{code:x};"]
    if char in _ENTITIES:
        escapes.append(_ENTITIES[char])
    return rf"(?:(?i:{'|'.join(escapes)})|\\{{0,7}}{re.escape(char)})"


def _apply(mask: Callable[[str], str], text: str) -> str:
    try:
        return str(mask(text))
    except Exception:  # a plugin's broken mask must cost neither the secret nor the record
        return HIDDEN


def is_credential_name(name: object) -> bool:
    return bool(_CREDENTIAL_NAME.search(str(name)))


def looks_generated(value: str) -> bool:
    """Tell whether a value looks like a key that a machine made, and not like words."""
    return bool(_GENERATED.search(value))


def _credentials_in_header(value: str) -> Iterator[str]:
    """Yield a value, and the parts that a server may echo alone: KEY of "Bearer KEY", or one cookie."""
    if with_scheme := _SCHEME.fullmatch(value):
        yield (credential := with_scheme["credential"])
        if with_scheme["scheme"].lower() == "basic":
            with suppress(ValueError):
                yield base64.b64decode(credential).decode().partition(":")[2]
        if _PLACEHOLDER.fullmatch(credential) or _COMMON_WORD.fullmatch(credential):
            return
    yield value
    for part in re.split("[;,]", value):
        last_word = part.strip().rpartition(" ")[2]
        after_name = last_word.partition("=")[2]
        yield (after_name if after_name.strip("=") else last_word).strip('"')


def _credentials_in_fields(value: object, *, named: bool) -> Iterator[str]:
    if isinstance(value, Mapping):
        for name, item in value.items():
            if name != "type":  # such as "bearer", or "string" in the schema of a property "password"
                yield from _credentials_in_fields(item, named=named or is_credential_name(name))
    elif isinstance(value, list | tuple):
        for item in value:
            yield from _credentials_in_fields(item, named=named)
    elif named and isinstance(value, str):
        yield value


def mask_of(*parts: object) -> Mask:
    """Return a mask that applies the ``mask`` of each backend, workload or tokenizer that has one."""
    combined = Mask()
    for part in parts:
        include(combined, part)
    return combined


def include(mask: Mask, part: object) -> None:
    """Have the mask apply this part's own too, with whatever that one learns later."""
    if callable(other := getattr(part, "mask", None)):
        include_mask(mask, other)


def include_mask(mask: Mask, other: Callable[[str], str]) -> None:
    if other not in mask._included:
        mask._included += (other,)


def mask_for_options(options: Mapping[Any, object]) -> Mask:
    """Return a mask for the credentials among a factory's options, before the factory has made its own."""
    mask = Mask()
    mask.add_fields(options)
    for value in options.values():
        if isinstance(value, str):
            mask.add_url(value)
    return mask


def masked_values(value: Any, mask: Mask, *, by_name: bool = False) -> Any:
    """Return a JSON value with all its text masked as data.

    With ``by_name``, which is for settings, text under a name such as "api_key" is hidden whatever it is.
    """
    if isinstance(value, Mapping):
        return {
            name: HIDDEN
            if by_name and isinstance(item, str) and is_credential_name(name)
            else masked_values(item, mask, by_name=by_name)
            for name, item in value.items()
        }
    if isinstance(value, list | tuple):
        return [masked_values(item, mask, by_name=by_name) for item in value]
    return mask.data(value) if isinstance(value, str) else value


@contextmanager
def masking_errors(mask: Mask) -> Iterator[None]:
    """Let no exception leave with a credential in its message, or in its causes' messages."""
    try:
        yield
    except Exception as error:
        if not any(mask(line) != line for line in _messages(error)):
            raise
        if isinstance(error, LLMPerfError):
            error.args, error.__context__ = (mask(str(error)),), None
            raise error from None
        masked = LLMPerfError(mask(explain(error)))
        vars(masked).update({name: value for name, value in vars(error).items() if name == "result"})
        raise masked from None


def _messages(error: BaseException) -> Iterable[str]:
    return (part for part in traceback.format_exception(error) if not part.lstrip(" |").startswith("File "))
