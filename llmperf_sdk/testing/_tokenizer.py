"""A tokenizer without a vocabulary: a token's id is its UTF-8 bytes, read as one integer."""

import re
from collections.abc import Mapping, Sequence

_PIECE = re.compile(r" ?\w{1,16}|.", re.DOTALL)


class SimulatedTokenizer:
    """Splits any text, without loss, into words with their leading space and single other characters.

    It needs no files and gives the same ids in every process. A long word's id is wider than 64 bits.
    """

    name = "simulated"

    def encode(self, text: str) -> Sequence[int]:
        return [int.from_bytes(piece.encode("utf-8", "surrogatepass")) for piece in _PIECE.findall(text)]

    def decode(self, ids: Sequence[int]) -> str:
        data = b"".join(token.to_bytes((token.bit_length() + 7) // 8 or 1) for token in map(int, ids))
        try:
            return data.decode("utf-8", "surrogatepass")
        except UnicodeDecodeError:  # ids that `encode` never gives
            return data.decode("utf-8", "replace")

    def encode_chat(self, messages: Sequence[Mapping[str, str]]) -> Sequence[int]:
        """The prompt that the model sees: five more tokens for each message, and four to open the reply."""
        turns = "".join(f"<{message['role']}>\n{message['content']}\n" for message in messages)
        return self.encode(f"{turns}<assistant>\n")
