"""Small tokenizers of each kind, each with a judge that calls the underlying library and none of our code."""

import base64
import io
import json
from pathlib import Path
from random import Random
from types import SimpleNamespace

import llmperf_sdk as lp
from llmperf_sdk._prompts import prose
from llmperf_sdk.testing._cases import PASSAGES

KINDS = ("byte-bpe", "sentencepiece", "sentencepiece-chat", "unigram", "wordpiece", "tiktoken")
CHATML = (
    "{% for m in messages %}<|im_start|>{{ m.role }}\n{{ m.content }}<|im_end|>\n{% endfor %}"
    "<|im_start|>assistant\n"
)
# No special token shields the text here, so its first and last words meet the template's.
PLAIN = "<s>{% for m in messages %}{{ m.role }}:\n{{ m.content | trim }}\n{% endfor %}assistant:"
PATTERN = r"[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
LINES = [prose.sentence(n).strip() + "\n" for n in range(400)] + list(PASSAGES[:-1]) * 4
Random(0).shuffle(LINES)


def trained(kind: str, folder: Path):
    """Gives our tokenizer and its judge."""
    if kind in ("sentencepiece", "unigram"):
        return _sentencepiece(folder / f"{kind}.model", bpe=kind == "sentencepiece")
    if kind == "tiktoken":
        return _tiktoken(folder / "trained.tiktoken")
    recipe = {"byte-bpe": _byte_bpe, "sentencepiece-chat": _llama_like, "wordpiece": _wordpiece}[kind]
    model, config = recipe()
    (folder := folder / kind).mkdir()
    model.save(str(folder / "tokenizer.json"))
    config["tokenizer_class"] = "PreTrainedTokenizerFast"
    (folder / "tokenizer_config.json").write_text(json.dumps(config), encoding="utf-8")
    return lp.get_tokenizer(folder), tokenizers_judge(model, config.get("chat_template"))


def tokenizers_judge(model, template=None):
    import jinja2

    specials = {n: token.content for n, token in model.get_added_tokens_decoder().items() if token.special}
    render = template and jinja2.Template(template, keep_trailing_newline=True).render

    def encode(text):
        return model.encode(text, add_special_tokens=False).ids

    return SimpleNamespace(
        encode=encode,
        decode=model.decode,
        encode_prompt=lambda text: model.encode(text).ids,
        encode_chat=lambda messages: render and encode(render(messages=messages, add_generation_prompt=True)),
        special_ids=set(specials),
        special_tokens=set(specials.values()),
    )


def _byte_bpe():
    from tokenizers import Tokenizer, decoders, models, pre_tokenizers, trainers

    model = Tokenizer(models.BPE())
    model.pre_tokenizer, model.decoder = (
        pre_tokenizers.ByteLevel(add_prefix_space=False),
        decoders.ByteLevel(),
    )
    trainer = trainers.BpeTrainer(
        vocab_size=900,
        special_tokens=["<|im_start|>", "<|im_end|>"],
        initial_alphabet=pre_tokenizers.ByteLevel.alphabet(),
        show_progress=False,
    )
    model.train_from_iterator(LINES, trainer)
    return model, {"chat_template": CHATML.removesuffix("\n") + "{{ '\\n' }}"}


def _llama_like():
    from tokenizers import Tokenizer, decoders, models, pre_tokenizers, processors

    pieces = _train_sentencepiece(bpe=True)[1]
    vocabulary = {pieces.id_to_piece(n): n for n in range(pieces.vocab_size())}
    splits = ((piece[:at], piece[at:]) for piece in vocabulary for at in range(1, len(piece)))
    merges = [pair for pair in splits if all(half in vocabulary for half in pair)]
    model = Tokenizer(models.BPE(vocabulary, merges, unk_token="<unk>", byte_fallback=True))
    model.add_special_tokens(["<unk>", "<s>", "</s>"])
    model.pre_tokenizer = pre_tokenizers.Metaspace(prepend_scheme="first", split=False)
    model.post_processor = processors.TemplateProcessing(single="<s> $A", special_tokens=[("<s>", 1)])
    steps = [decoders.Replace("▁", " "), decoders.ByteFallback(), decoders.Fuse(), decoders.Strip(" ", 1)]
    model.decoder = decoders.Sequence(steps)
    return model, {"chat_template": PLAIN}


def _wordpiece():
    from tokenizers import Tokenizer, decoders, models, normalizers, pre_tokenizers, processors

    normalizer, splitter = normalizers.BertNormalizer(), pre_tokenizers.BertPreTokenizer()
    # The library's trainer breaks ties at random, so the pieces are chosen here.
    words = [word for word, _ in splitter.pre_tokenize_str(normalizer.normalize_str(" ".join(LINES[:150])))]
    starts = {word[:size] for word in words for size in (1, 5)}
    rests = {f"##{piece}" for word in words for piece in (*word[1:], word[5:]) if piece}
    specials = ["[UNK]", "[CLS]", "[SEP]"]
    vocabulary = {piece: n for n, piece in enumerate([*specials, *sorted(starts | rests)])}
    model = Tokenizer(models.WordPiece(vocabulary, unk_token="[UNK]"))
    model.add_special_tokens(specials)
    model.normalizer, model.pre_tokenizer, model.decoder = normalizer, splitter, decoders.WordPiece()
    model.post_processor = processors.BertProcessing(("[SEP]", 2), ("[CLS]", 1))
    return model, {}


def _train_sentencepiece(*, bpe):
    from sentencepiece import SentencePieceProcessor, SentencePieceTrainer

    as_llama = {
        "model_type": "bpe",
        "byte_fallback": True,
        "normalization_rule_name": "identity",
        "remove_extra_whitespaces": False,
    }
    written = io.BytesIO()
    SentencePieceTrainer.train(
        sentence_iterator=iter(LINES),
        model_writer=written,
        vocab_size=1000 if bpe else 500,
        hard_vocab_limit=False,
        num_threads=1,
        minloglevel=2,
        **(as_llama if bpe else {}),
    )
    return written.getvalue(), SentencePieceProcessor(model_proto=written.getvalue())


def _sentencepiece(path, *, bpe):
    raw, model = _train_sentencepiece(bpe=bpe)
    path.write_bytes(raw)
    judge = SimpleNamespace(
        encode=model.encode,
        encode_prompt=lambda text: model.encode(text, add_bos=bpe, add_eos=not bpe),
        special_ids={model.unk_id(), model.bos_id(), model.eos_id()},
    )
    return lp.get_tokenizer(f"sentencepiece:{path}", bos=bpe, eos=not bpe), judge


def _tiktoken(path):
    from tiktoken._educational import bpe_train

    return from_ranks(bpe_train("".join(LINES[:40]), 420, PATTERN, visualise=None), path)


def from_ranks(ranks, path):
    import tiktoken

    path.write_bytes(b"".join(b"%b %d\n" % (base64.b64encode(token), n) for token, n in ranks.items()))
    encoding = tiktoken.Encoding("judge", pat_str=PATTERN, mergeable_ranks=ranks, special_tokens={})
    return lp.get_tokenizer(f"tiktoken:{path}", pattern=PATTERN), SimpleNamespace(encode=encoding.encode)
