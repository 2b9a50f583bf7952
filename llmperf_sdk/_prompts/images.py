"""Generates images for prompts. No two are alike, so that no cache answers."""

import base64
import io
from random import Random
from typing import Any

from llmperf_sdk._core.errors import ConfigError, check_count

MAX_IMAGES, MAX_SIDE = 1000, 8192
_TILE = 8  # pixels of one colour, which makes a file about as large as a photograph's

ImageSize = int | tuple[int, int]


def as_size(size: object) -> tuple[int, int]:
    sides: list[Any] = list(size) if isinstance(size, tuple | list) else [size, size]
    if len(sides) != 2:
        raise ConfigError("image_size must be one number of pixels, or a width and a height")
    for side in sides:
        check_count("a side in image_size", side, _TILE, MAX_SIDE)
    return sides[0], sides[1]


def with_images(fields: dict[str, Any], images: int, size: tuple[int, int], random: Random) -> dict[str, Any]:
    """Return a request's prompt fields, with images after the text of its last message."""
    *earlier, last = fields.get("messages") or [{"role": "user", "content": fields["prompt"]}]
    parts = [{"type": "image_url", "image_url": {"url": _data_url(size, random)}} for _ in range(images)]
    content = [{"type": "text", "text": last["content"]}, *parts]
    return {"messages": [*earlier, {**last, "content": content}], "prompt_tokens": fields["prompt_tokens"]}


def _data_url(size: tuple[int, int], random: Random) -> str:
    from PIL import Image

    across, down = (max(side // _TILE, 2) for side in size)
    tiles = Image.frombytes("RGB", (across, down), random.randbytes(3 * across * down))
    tiles.resize(size, Image.Resampling.NEAREST).save(file := io.BytesIO(), "PNG", compress_level=1)
    return f"data:image/png;base64,{base64.b64encode(file.getvalue()).decode()}"
