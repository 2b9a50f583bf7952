"""A tokenizer without a vocabulary: a token's id is its UTF-8 bytes, read as one integer."""

import json
import re
from collections.abc import Mapping, Sequence
from typing import Any

from llmperf_sdk._prompts.counting import message_text

_PIECE = re.compile(r" ?\w{1,16}|.", re.DOTALL)


class SimulatedTokenizer:
    """Splits any text, without loss, into words with their leading space and single other characters.

    It needs no files and gives the same ids in every process. A long word's id is wider than 64 bits.
    """

    name = "simulated"

    def encode(self, text: str) -> Sequence[int]:
        """Return the text's token ids, with no special tokens."""
        return [int.from_bytes(piece.encode("utf-8", "surrogatepass")) for piece in _PIECE.findall(text)]

    def decode(self, ids: Sequence[int]) -> str:
        """Return the text of these token ids."""
        data = b"".join(token.to_bytes((token.bit_length() + 7) // 8 or 1) for token in map(int, ids))
        try:
            return data.decode("utf-8", "surrogatepass")
        except UnicodeDecodeError:  # ids that `encode` never gives
            return data.decode("utf-8", "replace")

    def encode_chat(self, messages: Sequence[Mapping[str, Any]], **options: Any) -> Sequence[int]:
        """Return a chat's ids. The template adds five tokens for each message and four to start the reply.

        ``tools`` come first, as one more message that holds their JSON. Other options change nothing.
        """
        if tools := options.get("tools"):
            messages = [{"role": "tools", "content": json.dumps(tools, default=dict)}, *messages]
        turns = "".join(f"<{message['role']}>\n{message_text(message)}\n" for message in messages)
        return self.encode(f"{turns}<assistant>\n")
