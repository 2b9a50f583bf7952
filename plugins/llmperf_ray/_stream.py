"""Messages of any size, carried in pieces of a bounded size."""

_HEADER = 8


def framed(message: bytes) -> bytes:
    return len(message).to_bytes(_HEADER) + message


def take_message(pieces: bytearray) -> bytes | None:
    """Removes the first message, if all of it has come."""
    end = _HEADER + int.from_bytes(pieces[:_HEADER])
    if len(pieces) < end:
        return None
    message = bytes(pieces[_HEADER:end])
    del pieces[:end]
    return message
