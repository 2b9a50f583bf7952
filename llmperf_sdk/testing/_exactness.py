"""Checks the guarantee of exact prompts. It counts for itself, and shares no code with what it checks."""

import json
import tempfile
from collections.abc import Sequence
from itertools import islice
from pathlib import Path
from typing import Any

from llmperf_sdk._errors import ConfigError
from llmperf_sdk._plan.synthetic import Synthetic
from llmperf_sdk._protocols import Context, Request, Tokenizer
from llmperf_sdk.testing._cases import LOOK_ALIKES, PromptCase
from llmperf_sdk.testing._conformance import require

_PROMPTS = 3
# A word can take this many more tokens where it joins a template or a system prompt.
_JOINT_TOKENS = 8
_TITLE_TOKENS = 32


def check_exact_prompts(tokenizer: Tokenizer, case: PromptCase, *, judge: Any = None) -> None:
    """Raise AssertionError unless the prompts for this case are exact, or refused for lack of room.

    They must also hold no special token or look-alike, survive JSON and trimming, share their prefix, differ
    right after it, and follow from the seed.

    Args:
        case: drawn from ``prompt_cases()``.
        judge: counts in the tokenizer's place, and should call the underlying library directly. It needs
            ``encode``, and has ``encode_prompt``, ``encode_chat``, ``special_tokens`` and ``special_ids``
            where they apply.
    """
    court = _Court(tokenizer if judge is None else judge, case)
    try:
        requests = _generate(tokenizer, case, court)
    except ConfigError as error:
        require(court.may_refuse(), f"a length with room for text was refused: {error}")
        return
    require(requests == _generate(tokenizer, case, court), "one seed gave different prompts")
    for request in requests:
        found = court.length(request)
        require(found == request.prompt_tokens == case.tokens, f"{found} tokens in {request!r:.400}")
    shared = case.prefix_tokens
    if case.token_ids:
        require(not any(isinstance(request.prompt, str) for request in requests), "text in place of ids")
        bodies = [list(court.ids(request)) for request in requests]
        for ids in bodies:
            excess = court.specials_in(ids) - court.specials_in(court.ids(court.request("a")))
            require(excess <= 0, f"special tokens among {ids!r:.400}")
    else:
        bodies = [court.check_text(request) for request in requests]
    require(all(ids[:shared] == bodies[0][:shared] for ids in bodies), "the prefix is not shared")
    if court.room >= _TITLE_TOKENS:
        end = case.tokens - court.room + _TITLE_TOKENS if case.token_ids else shared + _TITLE_TOKENS
        require(len({tuple(ids[:end]) for ids in bodies}) == _PROMPTS, "two prompts open alike")


def _generate(tokenizer: Tokenizer, case: PromptCase, court: "_Court") -> list[Request]:
    with tempfile.TemporaryDirectory() as folder:
        corpus = Path(folder, "corpus.txt")
        corpus.write_text(case.corpus or "", encoding="utf-8-sig")
        workload = Synthetic(
            tokenizer,
            prompt_tokens=case.tokens,
            output_tokens=1,
            count=case.count,
            seed=case.seed,
            text=case.text if case.corpus is None else corpus,
            system=case.system,
            prefix_tokens=case.prefix_tokens,
            token_ids=case.token_ids,
        )
        return list(
            islice(workload.requests(Context(form=case.form, count_on_server=court.length)), _PROMPTS)
        )


class _Court:
    """Applies a judge to one case. For count="server" it is the server too."""

    def __init__(self, judge: Any, case: PromptCase) -> None:
        self._judge, self._case = judge, case
        self._special_ids = set(getattr(judge, "special_ids", ()))
        self._taken = self.length(self.request("a")) - len(judge.encode("a"))
        self.room = case.tokens - case.prefix_tokens - self._taken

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
        judge, case, prompt = self._judge, self._case, request.prompt
        if prompt is not None and not isinstance(prompt, str):
            return prompt
        if case.form == "text":
            encode = judge.encode if case.count == "text" else getattr(judge, "encode_prompt", judge.encode)
            return list(encode(prompt))
        messages = request.messages or [{"role": "user", "content": prompt}]
        if case.count != "text" and (ids := getattr(judge, "encode_chat", lambda _: None)(messages)):
            return list(ids)
        if case.count == "server":  # with a template that the tokenizer does not know
            return list(judge.encode("".join(f"{m['role']}:\n{m['content']}\n" for m in messages) + "reply:"))
        return [token for message in messages for token in judge.encode(message["content"])]

    def may_refuse(self) -> bool:
        case = self._case
        if case.count == "server" and 0 < case.prefix_tokens < _JOINT_TOKENS and case.form == "chat":
            return True  # no word that short may be sure to join an unseen template as the others do
        joined = (
            case.system or (case.form == "chat" and self._taken) or (case.count == "server" and self._taken)
        )
        return self.room <= (_JOINT_TOKENS if joined else 0)

    def specials_in(self, ids: Sequence[int]) -> int:
        return sum(token in self._special_ids for token in ids)

    def check_text(self, request: Request) -> list[int]:
        """Gives the ids of what was generated, which leaves out the system prompt."""
        sent = str(request.messages[-1]["content"] if request.messages else request.prompt)
        text = sent.removeprefix(f"{self._case.system}\n\n")
        expected = self.request(text)
        require(
            (request.prompt, request.messages) == (expected.prompt, expected.messages), "no system prompt"
        )
        require(text and text == text.strip(), f"trimming changes {text!r:.400}")
        wire = json.dumps(text, ensure_ascii=False).encode(errors="replace")
        require(json.loads(wire) == text, f"JSON changes {text!r:.400}")
        specials = filter(str.strip, [*LOOK_ALIKES, *getattr(self._judge, "special_tokens", ())])
        ids = list(self._judge.encode(text))
        require(not any(s in text for s in specials) and not self.specials_in(ids), f"special: {text!r:.400}")
        return ids
