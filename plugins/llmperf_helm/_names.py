"""The grammar that HELM's run names and descriptions share."""

import re

from attrs import frozen

import llmperf_sdk as lp

SCENARIO = "synthetic_efficiency"
STOPS = {"hash": ("###",), "semicolon": (";",), "br": ("<br>",), "none": ()}
_KEYS_OF_2022 = {"num_input_tokens": "num_prompt_tokens"}
_OUTPUT_TOKENS = 100  # what HELM asks for when the name does not say


@frozen(repr=False)
class RunName:
    """The name of one run of the scenario. ``str`` returns ``text`` unchanged, whatever its key order."""

    text: str

    def __attrs_post_init__(self) -> None:
        keys = self.keys
        for key in ("model", "num_prompt_tokens"):
            if key not in keys:
                raise lp.ConfigError(f"{self.text!r} has no {key}")
        for key in ("num_prompt_tokens", "num_output_tokens"):
            if not re.fullmatch(r"[1-9][0-9]{0,8}", value := keys.get(key, "1")):
                raise lp.ConfigError(f"{key} must be a whole number of at least 1, not {value!r}")
        if keys.get("stop", "none") not in STOPS:
            raise lp.ConfigError(f"unknown stop {keys['stop']!r}; choose from: {', '.join(STOPS)}")

    @property
    def keys(self) -> dict[str, str]:
        """All keys in their order, under today's names, with their values as written."""
        return parse(self.text)

    @property
    def model(self) -> str:
        """The model. HELM writes "_" for "/" here and in ``tokenizer``, which cannot be undone."""
        return self.keys["model"]

    @property
    def tokenizer(self) -> str | None:
        """The tokenizer's alias, or None if the name has none."""
        return self.keys.get("tokenizer")

    @property
    def prompt_tokens(self) -> int:
        """The prompt's length in tokens."""
        return int(self.keys["num_prompt_tokens"])

    @property
    def output_tokens(self) -> int:
        """The output's length in tokens. It is 100 if the name does not say."""
        return int(self.keys.get("num_output_tokens", _OUTPUT_TOKENS))

    @property
    def stop(self) -> tuple[str, ...]:
        """The stop sequences, such as ``("###",)`` for ``stop=hash``."""
        return STOPS[self.keys.get("stop", "none")]

    @property
    def random(self) -> str | None:
        """A label that tells repeats apart. It is not a seed."""
        return None if (label := self.keys.get("random")) == "None" else label

    def __str__(self) -> str:
        return self.text

    def __repr__(self) -> str:
        return f"RunName({self.text!r})"


def parse(text: str) -> dict[str, str]:
    """Return the keys and values of a run name or description, in their order."""
    if not isinstance(text, str) or text.partition(":")[0] != SCENARIO:
        raise lp.ConfigError(f"{text!r:.200} does not start with {SCENARIO + ':'!r}")
    keys: dict[str, str] = {}
    arguments = text.partition(":")[2]
    pairs = arguments.split(",") if arguments else []
    for pair in pairs:
        key, _, value = pair.partition("=")
        key = _KEYS_OF_2022.get(key, key)
        if not (key.isidentifier() and value and value == value.strip() and value.isprintable()):
            raise lp.ConfigError(f"{pair!r} in {text!r} is not KEY=VALUE, with no space around either")
        if key in keys:
            raise lp.ConfigError(f"{text!r} has {key} twice")
        keys[key] = value
    return keys


def compose(keys: dict[str, str]) -> RunName:
    """Return the run name as HELM writes it: ``random`` comes first, and the rest keep their order."""
    keys = {"random": "None"} | keys
    keys |= {key: flat(keys[key]) for key in ("model", "model_deployment", "tokenizer") if key in keys}
    return RunName(f"{SCENARIO}:{','.join(map('='.join, keys.items()))}")


def flat(name: str) -> str:
    return name.replace("/", "_")
