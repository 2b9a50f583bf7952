"""Frames messages with their length, so that they can travel in pieces of a bounded size."""

_HEADER_BYTES = 8


def framed(message: bytes) -> bytes:
    return len(message).to_bytes(_HEADER_BYTES) + message


def take_message(pieces: bytearray) -> bytes | None:
    """Remove and return the first message, or return None if it is still incomplete."""
    end = _HEADER_BYTES + int.from_bytes(pieces[:_HEADER_BYTES])
    if len(pieces) < end:
        return None
    message = bytes(pieces[_HEADER_BYTES:end])
    del pieces[:end]
    return message
