"""A server that breaks replies in many ways, by a seed, and keeps its own account of what it did."""

import gzip
from collections import defaultdict
from itertools import chain, cycle, repeat
from random import Random

from scripted import CLOSE, DONE, HALF_CLOSE, HOLD, RESET, Server, chat, delta, head, sse, stream, whole

WORDS = ("one", " två", " 三", " 🎉")
TEXT = "".join(WORDS)
EVENTS = chat(*WORDS)
BODY = b"".join(EVENTS)


def begun(random):
    """A response up to some point before its finish reason."""
    return stream(*EVENTS[: random.randrange(len(WORDS) + 1)])[:-1]


def cut_anywhere(random):
    wire = b"".join(stream(*EVENTS))
    return [wire[: random.randrange(1, wire.index(b'"length"'))], random.choice([CLOSE, RESET])]


def in_pieces(random):
    wire = b"".join(stream(*EVENTS))
    cuts = sorted(random.sample(range(1, len(wire)), 6))
    return [step for a, b in zip([0, *cuts], [*cuts, None], strict=True) for step in (wire[a:b], 0.001)]


def then(random, *events):
    """Something bad, and after it all that a proper reply has."""
    return [*begun(random), *stream(*events, *EVENTS[len(WORDS) :])[1:]]


SOUND = {
    "plain": lambda random: stream(*EVENTS),
    "in pieces": in_pieces,
    "compressed": lambda random: whole(gzip.compress(BODY), content_encoding="gzip"),
    "ends at close": lambda random: [head(), BODY, CLOSE],
    "leaves a stale connection": lambda random: [*stream(*EVENTS), random.choice([0, 0.005]), CLOSE],
    "leaves a half-closed connection": lambda random: [*stream(*EVENTS), HALF_CLOSE],
}
BROKEN = {
    "reset at once": lambda random: [RESET],
    "reset": lambda random: [*begun(random), RESET],
    "cut": cut_anywhere,
    "half-closed": lambda random: [*begun(random), HALF_CLOSE],
    "no finish": lambda random: stream(*EVENTS[: len(WORDS)]),
    "stall before headers": lambda random: [HOLD],
    "stall after headers": lambda random: [*begun(random), HOLD],
    "endless": lambda random: chain(begun(random), cycle([stream(delta("x") * 20)[1], 0.001])),
    "endless comments": lambda random: chain(begun(random), cycle([stream(b": ping\n\n")[1], 0.01])),
    "dripping headers": lambda random: chain([b"HTTP/1.1 200 OK\r\nx: "], cycle([b"x", 0.01])),
    "dripping event": lambda random: chain([head(), b"data: "], chain.from_iterable(repeat([b"1", 0.01]))),
    "bad chunk size": lambda random: [*begun(random), b"zz\r\n", *stream(*EVENTS)[1:]],
    "short chunk": lambda random: [*begun(random), b"3\r\n%b\r\n0\r\n\r\n" % BODY],
    "invalid UTF-8": lambda random: then(random, delta("?").replace(b"?", b"\xff\xfe")),
    "malformed event": lambda random: then(random, b'data: {"choices": [\n\n'),
    "error event": lambda random: then(random, sse({"error": {"message": "out of memory"}})),
    "only the end marker": lambda random: stream(DONE),
    "damaged gzip": lambda random: whole(gzip.compress(BODY)[:60], content_encoding="gzip"),
    "unknown compression": lambda random: whole(BODY, content_encoding="zstd"),
    "redirect": lambda random: whole(BODY, random.choice([301, 307]), location="/v1/chat/completions"),
    "HTML": lambda random: whole(b"<html><body>Please sign in</body></html>", random.choice([200, 502])),
    "429": lambda random: whole({"error": "slow down"}, 429, retry_after=0),
    "5xx": lambda random: whole(BODY, random.choice([500, 503, 504]), retry_after=0),
}


class FaultyServer(Server):
    """Each fate follows from the seed, the prompt and how often that has come."""

    def __init__(self, seed, faults, share, **options):
        self.fates = defaultdict(list)
        self._seed, self._faults, self._share = seed, sorted(faults), share
        super().__init__(self._script, **options)

    def _script(self, request):
        prompt = request.json["messages"][0]["content"]
        random = Random(f"{self._seed} {prompt} {len(self.fates[prompt])}")
        fate = random.choice(self._faults if random.random() < self._share else sorted(SOUND))
        self.fates[prompt].append(fate)
        return (SOUND | BROKEN)[fate](random)
