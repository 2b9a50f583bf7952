"""Crosses a plan's backends with its models, and decides which of them get which key."""

import os
import re
from collections.abc import Collection, Mapping
from typing import Any

from llmperf_sdk._cli.credentials import KEY_VARIABLE
from llmperf_sdk._cli.flags import given
from llmperf_sdk._cli.output import complain
from llmperf_sdk._cli.plan import Plan, Tables
from llmperf_sdk._core.errors import ConfigError
from llmperf_sdk._plan_paths import resolve_paths
from llmperf_sdk._registry import backend_takes

_ORIGIN = re.compile(r"\s*\w+://[^/?#]*")
_CREDENTIALS = ("api_key", "api_key_variable", "headers", "cert")


def crossed(plan: Plan) -> Tables:
    """Return the settings of each model on each backend, by the target's name."""
    backends, models, targets = plan.backends or {"": {}}, plan.models or {"": {}}, {}
    for backend_name, backend in backends.items():
        if "model" in backend and sum("model" not in model for model in models.values()) > 1:
            raise ConfigError(
                f"{plan.path}: {backend_name}: its model would be measured under several names; "
                "move it to [models]"
            )
        for model_name, model in models.items():
            settings = given(model=model_name or None) | backend | model
            name = "/".join(filter(None, [backend_name, model_name]))
            targets[name] = resolve_paths(settings, plan.path) if plan.path else settings
    return targets


def overridden(settings: Mapping[str, Any], typed: Mapping[str, Any]) -> dict[str, Any]:
    """Return a plan's settings under the flags. Its credentials do not follow a URL to another server."""
    moved = "url" in settings and "url" in typed and _server_of(settings) != _server_of(typed)
    dropped = [*_CREDENTIALS] if moved else ["api_key_variable"] * ("api_key" in typed)
    dropped += ["tokenizer_options"] * ("tokenizer" in typed)
    return {name: value for name, value in settings.items() if name not in dropped} | dict(typed)


def give_keys(targets: Collection[dict[str, Any]], api_key: str | None) -> None:
    """Give each its own key, and the command's to those that have none, if they are all one server.

    With several servers, nothing says which of them that key belongs to.
    """
    for settings in targets:
        if variable := settings.pop("api_key_variable", None):
            settings["api_key"] = _key_in(variable)
    keyless = [s for s in targets if api_key and "api_key" not in s and backend_takes(_kind_of(s), "api_key")]
    if len(set(map(_server_of, keyless))) > 1:
        message = f"the plan has several servers, so the key in {KEY_VARIABLE} or --api-key goes to none"
        return complain("warning", f'{message}; give each its api_key_variable = "LLMPERF_..."')
    for settings in keyless:
        settings["api_key"] = api_key


def _kind_of(settings: Mapping[str, Any]) -> str:
    return str(settings.get("backend", "openai"))


def _server_of(settings: Mapping[str, Any]) -> frozenset[str]:
    urls = settings["url"] if isinstance(settings.get("url"), list) else [settings.get("url", "")]
    addresses = (_ORIGIN.match(str(url)) for url in urls)
    return frozenset(address[0] if address else _kind_of(settings) for address in addresses)


def _key_in(variable: object) -> str:
    # A stranger's plan must not be able to send off any other secret of the environment.
    if not isinstance(variable, str) or not variable.startswith("LLMPERF_"):
        raise ConfigError("api_key_variable must name a variable that begins with LLMPERF_")
    if not os.environ.get(variable):
        raise ConfigError(f"api_key_variable names {variable}, which is not set")
    return os.environ[variable]
