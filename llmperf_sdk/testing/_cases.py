"""The ways to ask for a prompt, as a Hypothesis strategy."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, Literal

from attrs import evolve, field, frozen

from llmperf_sdk._core.errors import check_count
from llmperf_sdk._core.protocols import Form
from llmperf_sdk._prompts.counting import COUNTS, Count

if TYPE_CHECKING:
    from hypothesis.strategies import SearchStrategy

LOOK_ALIKES = (
    "<s> </s> <unk> <|endoftext|> <|im_start|> [INST] [CLS] [SEP] [UNK] <<SYS>> <extra_id_0>".split()
)
PASSAGES = (
    "It was late, and the ferry hadn't come. \"We'll walk,\" she said; nobody moved.\n\n",
    "今天早上下了很大的雨。東京の駅で友達を待っています。오늘은 날씨가 좋습니다。",
    "🙂🙂 👩‍👩‍👧 🇯🇵 ❤️ ok👍🏽",
    "def area(r):\n\tif r <= 0:\r\n        return {'a': [r**2, \"\\n\"]}  # ====================\n",
    " 1  2   3 \n 000000000000 3.14159        2024-01-31     ",
    "Naïve café, Straße, İstanbul, e\u0301, \ufb01n, \u00a0\u200b привет, مرحبا, नमस्ते",
    "a" * 130,
    " ".join(LOOK_ALIKES) + " <<s>s> x</s>y \uff1cs\uff1e <\u200bs>",
)
SYSTEMS = ("Be brief.", "You are a careful assistant.\nAnswer in 2 lines:", "请用中文回答 🙂")

TOOLS = (
    {
        "type": "function",
        "function": {
            "name": "weather",
            "description": "Gives the weather.",
            "parameters": {"type": "object", "properties": {"city": {"type": "string"}}},
        },
    },
)
_LONG_WORKLOAD = 120


@frozen(kw_only=True)
class PromptCase:
    """Options for ``Synthetic``, and the ``form`` in which a backend would send its prompts."""

    tokens: int
    seed: int = 0
    count: Count = "model"
    form: Form = "text"
    system: str | None = None
    prefix_tokens: int = 0
    token_ids: bool = False
    text: Literal["prose", "random"] = "prose"
    corpus: str | None = None
    """The content of a text file, to use in place of ``text``."""
    spread: int = 0
    """Lengths are drawn from ``tokens`` up to so many more."""
    prompts: int = 3
    """How many to make. Only a long workload has composed prompts that go uncounted."""
    turns: int = 1
    tools: Sequence[Mapping[str, Any]] | None = field(default=None, hash=False)
    template_options: Mapping[str, Any] | None = field(default=None, hash=False)


def prompt_cases(*, min_tokens: int = 1, max_tokens: int = 1024) -> "SearchStrategy[PromptCase]":
    """Return a Hypothesis strategy of cases for ``check_exact_prompts``.

    Short prompts, which are the hardest, come often.
    """
    from hypothesis import strategies as st

    check_count("min_tokens", min_tokens)
    check_count("max_tokens", max_tokens, min_tokens)
    fragments = st.sampled_from(PASSAGES) | st.text(st.characters(codec="utf-8"), max_size=12)
    cases = st.builds(
        PromptCase,
        tokens=st.integers(min_tokens, min(min_tokens + 63, max_tokens))
        | st.integers(min_tokens, max_tokens),
        seed=st.integers(0, 2**64),
        count=st.sampled_from(COUNTS),
        form=st.sampled_from(["text", "chat"]),
        system=st.none() | st.sampled_from(SYSTEMS),
        prefix_tokens=st.just(0) | st.integers(0, max_tokens),
        token_ids=st.booleans(),
        text=st.sampled_from(["prose", "random"]),
        corpus=st.none()
        | st.lists(fragments, min_size=1, max_size=8).map(lambda parts: "".join(parts) + " a"),
        spread=st.just(0) | st.integers(0, 40),
        prompts=st.sampled_from([3] * 5 + [_LONG_WORKLOAD]),
        turns=st.sampled_from([1, 1, 3]),
        tools=st.sampled_from([None, None, TOOLS]),
        template_options=st.sampled_from([None, None, {"enable_thinking": False}]),
    )
    return cases.map(
        lambda case: evolve(
            case,
            prefix_tokens=case.prefix_tokens % case.tokens,
            token_ids=case.token_ids and case.form == "text" and case.turns == 1,
            tools=case.tools if case.form == "chat" else None,
            template_options=case.template_options if case.form == "chat" else None,
            corpus=None if case.prompts == _LONG_WORKLOAD else case.corpus,  # a corpus is never composed
        )
    )
