"""Checks that a tokenizer keeps its protocol's promises."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial

from llmperf_sdk._core.abilities import EncodesChats, EncodesPrompts
from llmperf_sdk._core.errors import explain
from llmperf_sdk._core.protocols import Tokenizer
from llmperf_sdk._prompts.writer import exact_prompt
from llmperf_sdk.testing._conformance.credentials import Credentials
from llmperf_sdk.testing._conformance.other_process import OtherProcesses
from llmperf_sdk.testing._conformance.verdicts import require

_SAMPLE = "the old teacher found a letter near the river"
_ANY_TEXT = "Größe: 12,5 km\n\t你好 🙂"


def check_tokenizer(tokenizer: Tokenizer) -> None:
    """Raise AssertionError, naming the fault and its remedy, unless the tokenizer conforms.

    It also runs a copy of the tokenizer in a child process.
    """
    require(isinstance(tokenizer, Tokenizer), "a tokenizer needs name, encode and decode")
    require(isinstance(tokenizer.name, str) and tokenizer.name, "name must be non-empty text")
    credentials = Credentials(tokenizer)
    elsewhere = OtherProcesses(partial(_encode, tokenizer, _SAMPLE))
    with credentials.hidden_in_faults():
        require(not len(tokenizer.encode("")), "encode must add no special tokens, but empty text has tokens")
        ids = _encode(tokenizer, _SAMPLE)
        _check_text(tokenizer, ids)
        _check_templates(tokenizer, ids)
        _check_threads(tokenizer)
        for tokens in (1, 7, 300):
            require(
                len(tokenizer.encode(exact_prompt(tokenizer, tokens, seed=0))) == tokens,
                "exact_prompt gave another length than was asked; encode must depend on its text alone",
            )
        credentials.check_part(tokenizer)
        require(
            all(other == ids for other in elsewhere.results(1, credentials.hide)),
            "encode gives other ids in another process; take no id from hash() or from the order of a set",
        )


def _encode(tokenizer: Tokenizer, text: str) -> list[int]:
    return list(tokenizer.encode(text))


def _check_text(tokenizer: Tokenizer, ids: Sequence[int]) -> None:
    require(ids and all(isinstance(token, int) for token in ids), "encode must give a sequence of ints")
    require(
        ids == _encode(tokenizer, _SAMPLE), "encode must give the same ids each time; turn off any dropout"
    )
    decoded = tokenizer.decode(ids)
    require(
        decoded.strip() == _SAMPLE, f"decode must undo encode, spaces included, but it gave {decoded!r:.80}"
    )
    longer = len(tokenizer.encode(" ".join([_SAMPLE] * 2000)))
    require(longer > 1000 * len(ids), "encode must not truncate long text; turn off the model's length limit")
    require(longer > len(ids) > len(tokenizer.encode("the")), "encode must not pad text; turn off padding")
    try:
        tokenizer.encode(_ANY_TEXT)
    except Exception as error:
        raise AssertionError(
            f"encode must take any text, as replies hold any, but it raised {explain(error)}; give unknown "
            "characters a token"
        ) from None


def _check_templates(tokenizer: Tokenizer, ids: Sequence[int]) -> None:
    if isinstance(tokenizer, EncodesPrompts):
        require(len(tokenizer.encode_prompt(_SAMPLE)) >= len(ids), "encode_prompt must only add to encode")
    if isinstance(tokenizer, EncodesChats):
        said = {"role": "user", "content": _SAMPLE}
        if (alone := tokenizer.encode_chat([said])) is None:
            return
        later = tokenizer.encode_chat([said, {"role": "assistant", "content": "yes"}, said]) or ()
        require(
            len(alone) >= len(ids) and len(later) >= len(alone) + len(ids),
            "encode_chat must give the whole prompt, with every message, or None",
        )


def _check_threads(tokenizer: Tokenizer) -> None:
    texts = [" ".join([word] * 200) for word in _SAMPLE.split()[:4]]
    alone = [_encode(tokenizer, text) for text in texts]
    fault = (
        "encode mixes up calls from two threads, as a run makes them; keep no state on self, or take a lock"
    )
    try:
        with ThreadPoolExecutor(2) as pool:
            together = list(pool.map(partial(_encode, tokenizer), texts))
    except Exception as error:
        raise AssertionError(f"{fault}. The symptom: it raised {explain(error)}") from None
    require(together == alone, fault)
