"""Checks the guarantee of exact prompts. It counts for itself, and shares no code with what it checks."""

import inspect
import json
import tempfile
from collections.abc import Mapping, Sequence
from itertools import islice
from pathlib import Path
from typing import Any

from attrs import evolve

from llmperf_sdk._core.errors import ConfigError
from llmperf_sdk._core.protocols import Context, Tokenizer
from llmperf_sdk._core.request import Request
from llmperf_sdk._prompts.lengths import Lengths
from llmperf_sdk._prompts.synthetic import Synthetic
from llmperf_sdk._workloads.amend import amend
from llmperf_sdk.testing._cases import LOOK_ALIKES, PromptCase
from llmperf_sdk.testing._conformance import require

_COMPARED = 3
_TURN_TOKENS = 20
# A word can take this many more tokens where it joins a template or a system prompt.
_JOIN_TOKENS = 8
_TITLE_TOKENS = 32


def check_exact_prompts(tokenizer: Tokenizer, case: PromptCase, *, judge: Any = None) -> None:
    """Raise AssertionError unless the prompts for this case are exact, or refused for lack of room.

    They must also hold no special token or look-alike, survive JSON and trimming, share their prefix, differ
    right after it, and follow from the seed. Tools and template options are left out of the case if
    ``encode_chat`` takes no keywords.

    Args:
        case: the options to check, drawn from ``prompt_cases()``.
        judge: counts in the tokenizer's place, and should call the underlying library directly. It needs
            ``encode``, and has ``encode_prompt``, ``encode_chat``, ``special_tokens`` and ``special_ids``
            where they apply.
    """
    encoder = tokenizer if judge is None else judge
    if not all(_takes_keywords(each, _options(case)) for each in (tokenizer, encoder)):
        case = evolve(case, tools=None, template_options=None)
    reference = ReferenceCounter(encoder, case)
    try:
        requests = _generate(tokenizer, case, reference)
    except ConfigError as error:
        require(reference.may_refuse(), f"a length with room for text was refused: {error}")
        return
    require(requests == _generate(tokenizer, case, reference), "one seed gave different prompts")
    for request in requests:
        found = reference.length(request)
        is_asked = case.tokens <= found <= case.tokens + case.spread
        require(found == request.prompt_tokens and is_asked, f"{found} tokens in {request!r:.400}")
        later = [len(encoder.encode(str(turn.prompt))) for turn in request.follow_ups]
        require(later == [_TURN_TOKENS] * (case.turns - 1), f"later turns have {later} tokens")
    shared = case.prefix_tokens
    if case.token_ids:
        require(not any(isinstance(request.prompt, str) for request in requests), "text in place of ids")
        bodies = [list(reference.ids(request)) for request in requests]
        for ids in bodies:
            excess = reference.specials_in(ids) - reference.specials_in(reference.ids(reference.request("a")))
            require(excess <= 0, f"special tokens among {ids!r:.400}")
    else:
        bodies = [reference.check_text(request) for request in requests]
    require(all(ids[:shared] == bodies[0][:shared] for ids in bodies), "the prefix is not shared")
    if reference.room >= _TITLE_TOKENS:
        title_start = case.tokens - reference.room if case.token_ids else shared
        end = title_start + _TITLE_TOKENS
        require(
            len({tuple(ids[:end]) for ids in bodies[:_COMPARED]}) == len(bodies[:_COMPARED]),
            "two prompts start alike",
        )


def _generate(tokenizer: Tokenizer, case: PromptCase, reference: "ReferenceCounter") -> list[Request]:
    with tempfile.TemporaryDirectory() as folder:
        corpus = Path(folder, "corpus.txt")
        corpus.write_text(case.corpus or "", encoding="utf-8-sig")
        workload = Synthetic(
            tokenizer,
            prompt_tokens=Lengths.uniform(case.tokens, case.tokens + case.spread)
            if case.spread
            else case.tokens,
            turns=case.turns,
            turn_tokens=_TURN_TOKENS if case.turns > 1 else None,
            output_tokens=1,
            count=case.count,
            seed=case.seed,
            text=case.text if case.corpus is None else corpus,
            system=case.system,
            prefix_tokens=case.prefix_tokens,
            token_ids=case.token_ids,
        )
        extra_body = case.template_options and {"chat_template_kwargs": case.template_options}
        amended = amend(workload, tools=case.tools, extra_body=extra_body)
        context = Context(form=case.form, count_on_server=reference.length)
        return list(islice(amended.requests(context), case.prompts))


def _options(case: PromptCase) -> dict[str, Any]:
    return ({"tools": list(case.tools)} if case.tools else {}) | dict(case.template_options or {})


def _takes_keywords(encoder: Any, options: Mapping[str, Any]) -> bool:
    try:
        inspect.signature(getattr(encoder, "encode_chat", lambda messages, **options: None)).bind(
            [], **options
        )
    except TypeError:
        return False
    return True


class ReferenceCounter:
    """Counts one case's prompts with an independent encoder. For count="server" it acts as the server."""

    def __init__(self, encoder: Any, case: PromptCase) -> None:
        self._encoder, self._case = encoder, case
        self._special_ids = set(getattr(encoder, "special_ids", ()))
        self._overhead = self.length(self.request("a")) - len(encoder.encode("a"))
        self.room = case.tokens - case.prefix_tokens - self._overhead

    def request(self, text: str) -> Request:
        system = self._case.system
        if system and self._case.form == "chat":
            return Request(
                messages=[{"role": "system", "content": system}, {"role": "user", "content": text}]
            )
        return Request(f"{system}\n\n{text}" if system else text)

    def length(self, request: Request) -> int:
        return len(self.ids(request))

    def ids(self, request: Request) -> Sequence[int]:
        encoder, case, prompt = self._encoder, self._case, request.prompt
        if prompt is not None and not isinstance(prompt, str):
            return prompt
        if case.form == "text":
            encode = (
                encoder.encode if case.count == "text" else getattr(encoder, "encode_prompt", encoder.encode)
            )
            return list(encode(prompt))
        messages = request.messages or [{"role": "user", "content": prompt}]
        encode_chat = getattr(encoder, "encode_chat", lambda messages, **options: None)
        if case.count != "text" and (ids := encode_chat(messages, **_options(case))):
            return list(ids)
        if case.count == "server":  # with a template that the tokenizer does not know
            return list(
                encoder.encode("".join(f"{m['role']}:\n{m['content']}\n" for m in messages) + "reply:")
            )
        return [token for message in messages for token in encoder.encode(message["content"])]

    def may_refuse(self) -> bool:
        """Tell whether the case leaves so little room for text that refusing it is right."""
        case = self._case
        if case.count == "server" and 0 < case.prefix_tokens < _JOIN_TOKENS and case.form == "chat":
            return True  # no word that short may be sure to join an unseen template as the others do
        has_template = self._overhead != 0 and (case.form == "chat" or case.count == "server")
        slack = _JOIN_TOKENS if case.system or has_template else 0
        return self.room <= slack

    def specials_in(self, ids: Sequence[int]) -> int:
        return sum(token in self._special_ids for token in ids)

    def check_text(self, request: Request) -> list[int]:
        """Check a prompt's text, and return its ids without those of the system prompt."""
        sent = str(request.messages[-1]["content"] if request.messages else request.prompt)
        text = sent.removeprefix(f"{self._case.system}\n\n")
        expected = self.request(text)
        require(
            (request.prompt, request.messages) == (expected.prompt, expected.messages),
            "the system prompt is missing",
        )
        require(text and text == text.strip(), f"trimming changes {text!r:.400}")
        wire = json.dumps(text, ensure_ascii=False).encode(errors="replace")
        require(json.loads(wire) == text, f"JSON changes {text!r:.400}")
        specials = filter(str.strip, [*LOOK_ALIKES, *getattr(self._encoder, "special_tokens", ())])
        ids = list(self._encoder.encode(text))
        require(
            not any(s in text for s in specials) and not self.specials_in(ids),
            f"a special token or a look-alike in {text!r:.400}",
        )
        return ids
