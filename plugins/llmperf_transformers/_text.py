"""Turns tokens into text as they come."""

from collections.abc import Callable, Sequence

_REPLACEMENT = "\ufffd"


class TextStream:
    """Decodes token by token, holding back half a character or the possible start of a stop sequence."""

    def __init__(
        self, decode: Callable[[Sequence[int]], str], prompt: Sequence[int], stops: Sequence[str]
    ) -> None:
        self._decode = decode
        self._stops = stops
        # A token's text can depend on the one before it: SentencePiece drops a leading space.
        tails = (prompt[-length:] for length in range(1, 9))
        self._before = next((list(t) for t in tails if (text := decode(t)) and _REPLACEMENT not in text), [])
        self._waiting: list[int] = []
        self._held = ""
        self.stopped = False

    def add(self, token: int, *, last: bool) -> str:
        """Add a token, and return the text that can be shown now."""
        self._waiting.append(token)
        new = self._decode(self._before + self._waiting)[len(self._decode(self._before)) :]
        if new and (last or not new.endswith(_REPLACEMENT)):
            self._before, self._waiting = self._waiting, []
            self._held += new
        text = self._held
        if found := [at for stop in self._stops if (at := text.find(stop)) >= 0]:
            self.stopped = True
            return text[: min(found)]
        stop_starts = (
            at for at in range(len(text)) if any(stop.startswith(text[at:]) for stop in self._stops)
        )
        end = len(text) if last else next(stop_starts, len(text))
        self._held = text[end:]
        return text[:end]
