"""Reads what a refusal means: whether it is for load, whether to try again, and how long to wait."""

import math
import re
import time
from collections.abc import Mapping
from datetime import UTC
from email.utils import parsedate_to_datetime
from typing import Any

from llmperf_sdk._core.reply_log import is_passing

OVERLOAD = re.compile(
    r"overloaded|rate[ _]limit|too many (?:concurrent |pending )?requests|queue is full|backlog limit"
    r"|(?:server|engine)(?: is)?(?: currently| too)? busy|(?:over|at)[ _]capacity|capacity[ _]exceeded"
    r'|insufficient_system_resource|resource_exhausted|throttl|"(?:code|status)":"?429\b',
    re.IGNORECASE,
)
OUT_OF_CREDIT = re.compile(
    rb"insufficient[ _](?:quota|credit|balance|funds)|billing_(?:hard_limit|not_active|error)|spending limit",
    re.IGNORECASE,
)
_PASSING_ERRORS = ("server_error", "api_error", "internal_error", "internal_server_error", "timeout_error")
_SINCE_1970 = 10**8


def tells_of_passing_fault(event: Any) -> bool:
    """Tell whether an error inside a stream may be gone at the next try, by its status or its type."""
    error = event.get("error", event) if isinstance(event, dict) else None
    if not isinstance(error, dict):
        return False
    codes = [str(error.get(name)) for name in ("code", "status", "status_code", "type")]
    return any(
        is_passing(int(code)) if re.fullmatch("[0-9]{3}", code) else code in _PASSING_ERRORS for code in codes
    )


def retry_after(headers: Mapping[str, str]) -> float | None:
    for name, unit in (("retry-after-ms", 0.001), ("retry-after", 1.0), ("x-ratelimit-reset", 1.0)):
        if (seconds := _seconds(headers.get(name, ""), unit)) is not None:
            return seconds
    return None


def _seconds(value: str, unit: float) -> float | None:
    try:
        seconds = float(value) * unit
    except ValueError:
        try:
            date = parsedate_to_datetime(value)
            return max(0.0, date.replace(tzinfo=date.tzinfo or UTC).timestamp() - time.time())
        except (TypeError, ValueError, OverflowError):
            return None
    # Some gateways give a time since 1970 under the same name, in seconds or milliseconds.
    if seconds >= _SINCE_1970:
        waits = (moment - time.time() for moment in (seconds, seconds / 1000))
        return next((wait for wait in waits if 0 <= wait < 86_400), None)
    return seconds if math.isfinite(seconds) and seconds >= 0 else None
