"""A prefix cache: blocks that match only if all before them do, evicted by least recent use."""

from collections import OrderedDict
from collections.abc import Hashable, Sequence

BLOCK_TOKENS = 16


def block_keys(prompt: str | tuple[int, ...], size: int, salt: Hashable) -> list[int]:
    """Return a key for each whole block of this many characters or tokens."""
    key = hash(salt)
    return [key := hash((key, prompt[end - size : end])) for end in range(size, len(prompt) + 1, size)]


def usable_tokens(cached: float, prompt_tokens: int) -> int:
    """Return the whole blocks among cached tokens. The last token is always computed, for the output."""
    return int(min(cached, prompt_tokens - 1)) // BLOCK_TOKENS * BLOCK_TOKENS


class PrefixCache:
    def __init__(self, capacity_tokens: int) -> None:
        self.capacity_tokens = capacity_tokens
        self._blocks = OrderedDict[int, None]()

    def admit(self, keys: Sequence[int]) -> int:
        """Store a prompt's blocks, and return how many were there already."""
        blocks = self._blocks
        hits = next((index for index, key in enumerate(keys) if key not in blocks), len(keys))
        for key in reversed(keys):  # the tail goes first, since it is useless without its head
            blocks[key] = None
            blocks.move_to_end(key)
        while len(blocks) > self.capacity_tokens // BLOCK_TOKENS:
            blocks.popitem(last=False)
        return hits
