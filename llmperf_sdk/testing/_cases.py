"""The ways to ask for a prompt, as a Hypothesis strategy."""

from typing import TYPE_CHECKING, Literal

from attrs import evolve, frozen

from llmperf_sdk._errors import check_count
from llmperf_sdk._plan.counting import COUNTS, Count
from llmperf_sdk._protocols import Form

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


def prompt_cases(*, min_tokens: int = 1, max_tokens: int = 1024) -> "SearchStrategy[PromptCase]":
    """A Hypothesis strategy of cases for ``check_exact_prompts``. Short prompts, the hardest, come often."""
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
    )
    return cases.map(
        lambda case: evolve(
            case,
            prefix_tokens=case.prefix_tokens % case.tokens,
            token_ids=case.token_ids and case.form == "text",
        )
    )
