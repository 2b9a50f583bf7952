"""Renders plain chats as transformers does, without importing it. The rest is left to transformers."""

from collections.abc import Callable, Mapping, Sequence
from datetime import datetime
from functools import lru_cache
from typing import Any, NoReturn

_ROLES = ("system", "user", "assistant")


def render(template: str, messages: Sequence[Mapping[str, Any]], names: Mapping[str, Any]) -> str | None:
    """Return the rendered chat, or None if transformers must render it.

    transformers rewrites messages that have more than a role and text, and writes the error messages.
    """
    if not messages or not all(map(_is_plain, messages)):
        return None
    chat = [dict(message) for message in messages]
    try:
        return _compile(template)(
            messages=chat, tools=None, documents=None, add_generation_prompt=True, **names
        )
    except Exception:
        return None


def _is_plain(message: Mapping[str, Any]) -> bool:
    return len(message) == 2 and message.get("role") in _ROLES and isinstance(message.get("content"), str)


def _unsupported(*args: object, **options: object) -> NoReturn:
    raise NotImplementedError


@lru_cache(8)
def _compile(template: str) -> Callable[..., str]:
    from jinja2.sandbox import ImmutableSandboxedEnvironment
    from jinja2.utils import Namespace

    class PublicNamespace(Namespace):
        """Refuses to set private names, as transformers does, since a template is untrusted code."""

        def __init__(self, **values: object) -> None:
            super().__init__()
            for name, value in values.items():
                self[name] = value

        def __setitem__(self, name: str, value: object) -> None:
            if name.startswith("_"):
                _unsupported()
            super().__setitem__(name, value)

    sandbox = ImmutableSandboxedEnvironment(
        trim_blocks=True, lstrip_blocks=True, extensions=["jinja2.ext.loopcontrols"]
    )
    sandbox.filters["tojson"] = _unsupported
    sandbox.globals.update(
        raise_exception=_unsupported,
        dict=_unsupported,
        namespace=PublicNamespace,
        strftime_now=lambda form: datetime.now().strftime(form),
    )
    return sandbox.from_string(template).render
