"""Finds a plugin's credentials, and checks that it shows none of them."""

import copy
import inspect
import json
import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from types import FunctionType, ModuleType

from llmperf_sdk._core.abilities import Describes
from llmperf_sdk._core.mask import Mask, include, include_mask, is_credential_name, looks_generated
from llmperf_sdk.testing._conformance.trial import Trial
from llmperf_sdk.testing._conformance.verdicts import require

_DEPTH, _MOST_ITEMS = 4, 200
# Names such as cache_key, eos_token and key_variable hold no credential.
_HARMLESS_NAME = re.compile(
    r"(?:^|[^a-z])(?:cache|routing|idempotency|public|partition|shard|sort|model|eos|bos|pad|unk|stop)[^a-z]"
    r"|[^a-z](?:variable|var|env|file|path|name|id|header|url|type|method|mode|scheme|source|hash|fingerprint)$",
    re.IGNORECASE,
)
_OPAQUE = re.compile(
    r"(?:(?:bearer|basic|token) +)?(?!(?-i:[A-Z_]+)$)((?!.*\.\.\.)[^\s*<>…]{8,})", re.IGNORECASE
)
_URL_PASSWORD = re.compile(r"://[^/:@\s]*:([^/@\s*]{6,})@")
_QUERY_FIELD = re.compile(r"[?&]([\w-]+)=([^&#\s]+)")
_PREFIXED_KEY = re.compile(r"(?<![\w-])sk-[\w-]{12,}")
_USE_A_MASK = "set self.mask = lp.Mask(key)"


class Credentials:
    """The credentials of one plugin: what its ``mask`` hides, and what it keeps under names like api_key."""

    def __init__(self, part: object) -> None:
        self.values: set[str] = set()
        self._mask = Mask()
        self.learn(part)
        self._at_the_start = Mask(*self.values)
        if callable(own := getattr(part, "mask", None)):
            include_mask(self._at_the_start, copy.copy(own) if isinstance(own, Mask) else own)

    def learn(self, *parts: object) -> None:
        """Take note of the credentials that these objects hold now."""
        for part in parts:
            include(self._mask, part)
            self.values.update(_credentials_in(part, "", _DEPTH, {}))

    def check_part(self, part: object) -> None:
        """Check that ``describe`` gives JSON, and that neither it nor ``repr`` shows a credential."""
        try:
            json.dumps(told := dict(part.describe()) if isinstance(part, Describes) else None)
        except (TypeError, ValueError) as error:
            raise AssertionError(f"describe() must give JSON values: {error}") from None
        self.check_shown(part, told)

    def check_shown(self, part: object, told: object) -> None:
        """Check a plugin's ``repr``, and the settings that it has told."""
        self.values.update(_credentials_in(told, "", _DEPTH + 2, {}))
        self._refuse(
            json.dumps(told, default=str, ensure_ascii=False, skipkeys=True), "describe()", "leave it out"
        )
        self._refuse(f"{part!r} {part}", "repr()", "leave it out; in a dataclass, use field(repr=False)")

    def check_reply(self, trial: Trial) -> None:
        """Check what a backend put in a request's record.

        The key that it was given belongs in no note or id. A token from a login may be echoed there by the
        server, and must then be masked.
        """
        for where, given, kept in (
            ("a note", repr(trial.notes), repr(trial.record.extra)),
            ("response_id", str(trial.response_id), str(trial.record.response_id)),
        ):
            leaks = self._at_the_start.data(given) != given or self._holds_value(kept)
            require(not leaks, f"{where} leaks a credential; leave it out, and {_USE_A_MASK}")
        self.check_error(trial.record.error or "")

    def check_error(self, message: str) -> None:
        """Check an error that the plugin's mask has been applied to. A server may well echo a key."""
        require(not self._holds_value(message), f"an error message leaks a credential; {_USE_A_MASK}")

    def hide(self, text: str) -> str:
        """Return the text without the credentials."""
        return self._mask.data(Mask(*self.values).data(text))

    @contextmanager
    def hidden_in_faults(self) -> Iterator[None]:
        """Keep the credentials out of the kit's own messages, which go to the logs of CI."""
        try:
            yield
        except AssertionError as error:
            raise AssertionError(self.hide(str(error))).with_traceback(error.__traceback__) from None

    def _refuse(self, text: str, where: str, remedy: str) -> None:
        leaks = self._holds_value(text) or self._mask.data(text) != text
        require(not leaks, f"{where} leaks a credential; {remedy}")

    def _holds_value(self, text: str) -> bool:
        return bool(_PREFIXED_KEY.search(text)) or Mask(*self.values).data(text) != text


def _credentials_in(value: object, name: str, depth: int, searched: dict[int, int]) -> Iterator[str]:
    """Yield the credentials inside a value. ``searched`` has the depth to which each object has been."""
    if isinstance(value, str):
        yield from _URL_PASSWORD.findall(value)
        for field, text in [(name, value), *_QUERY_FIELD.findall(value)]:
            is_named = is_credential_name(field) and not _HARMLESS_NAME.search(field)
            if is_named and (opaque := _OPAQUE.fullmatch(text)) and _could_be_a_key(opaque[1]):
                yield opaque[1]
    elif depth > searched.get(id(value), 0) and len(members := _members(value, name)) <= _MOST_ITEMS:
        searched[id(value)] = depth
        for inner_name, inner in members:
            yield from _credentials_in(inner, str(inner_name), depth - 1, searched)


def _could_be_a_key(text: str) -> bool:
    return looks_generated(text) or len(text) >= 12 or any(map(str.isdigit, text))


def _members(value: object, name: str) -> list[tuple[object, object]]:
    if isinstance(value, list | tuple):
        return [(name, item) for item in value[: _MOST_ITEMS + 1]]
    if isinstance(value, dict):
        return list(value.items()) if len(value) <= _MOST_ITEMS else []
    if isinstance(value, type | ModuleType | Mask):
        return []
    if isinstance(value, FunctionType):  # from_function's backend keeps its key where the function finds it
        with suppress(ValueError):  # a variable that has no value yet
            variables = inspect.getclosurevars(value)
            return [*variables.nonlocals.items(), *variables.globals.items()]
    attributes: dict[object, object] = {}
    for kind in reversed(type(value).__mro__):
        attributes |= {
            key: item for key, item in vars(kind).items() if isinstance(item, str) and key[:2] != "__"
        }
        slots = vars(kind).get("__slots__", ())
        attributes |= {slot: getattr(value, slot, None) for slot in slots if slot[:2] != "__"}
    own = getattr(value, "__dict__", None)
    return [*attributes.items(), *(own.items() if isinstance(own, Mapping) else ())]
