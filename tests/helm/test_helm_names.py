import pytest

import llmperf_helm as helm
import llmperf_sdk as lp

S = "synthetic_efficiency:"
GRID = "tokenizer=default,num_prompt_tokens=default_sweep,num_output_tokens=default_sweep"


def test_published_names_print_back_and_come_from_their_descriptions(shared):
    path = shared / "data/helm/run_names.txt"
    texts = path.read_text().split()
    assert len(texts) == 200
    assert [str(helm.RunName(text)) for text in texts] == texts == helm.read_entries(path)
    assert [str(name) for text in texts for name in helm.expand(text)] == texts
    models = {helm.RunName(text).model.replace("_", "/") for text in texts}
    assert set(texts) <= set(map(str, helm.expand(f"{S}model=text,{GRID}", models=models)))


@pytest.mark.parametrize(
    ("keys", "fields"),
    [
        (
            "random=None,model=a_t5,tokenizer=google_t5,num_prompt_tokens=9,num_output_tokens=3,stop=hash",
            ("a_t5", "google_t5", 9, 3, ("###",), None),
        ),
        (
            "stop=br,num_output_tokens=3,random=08/20/2022,num_prompt_tokens=9,model=m,other=a=b",
            ("m", None, 9, 3, ("<br>",), "08/20/2022"),
        ),
        (
            "num_input_tokens=9,tokenizer=ai21,model=ai21_j1-large",
            ("ai21_j1-large", "ai21", 9, 100, (), None),
        ),
    ],
)
def test_names_are_read_by_key(keys, fields):
    name = helm.RunName(S + keys)
    assert (
        name.model,
        name.tokenizer,
        name.prompt_tokens,
        name.output_tokens,
        name.stop,
        name.random,
    ) == fields
    assert str(name) == S + keys


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("mmlu:model=m", "does not start"),
        (None, "does not start"),
        (S + "model=m", "no num_prompt_tokens"),
        (S + "model=m,num_prompt_tokens=1,024", "KEY=VALUE"),
        (S + "model=m, num_prompt_tokens=1", "KEY=VALUE"),
        (S + "model=m,num_prompt_tokens=0", "whole number"),
        (S + "model=m,num_prompt_tokens=1,num_input_tokens=2", "twice"),
        (S + "model=m,num_prompt_tokens=1,stop=dot", "unknown stop"),
    ],
)
def test_a_bad_name_says_why(text, cause):
    with pytest.raises(lp.ConfigError, match=cause):
        helm.RunName(text)


def test_the_last_key_runs_fastest():
    names = helm.expand(f"{S}model=text,{GRID}", models=["openai/ada", "acme/own"])
    assert [(n.model, n.tokenizer, n.prompt_tokens, n.output_tokens) for n in names] == [
        (*model, p, o)
        for model in [("openai_ada", "huggingface_gpt2"), ("acme_own", "default")]
        for p in (1, 256, 512, 1024, 1536)
        for o in (1, 2, 4, 8, 16, 32, 64)
    ]
    with pytest.raises(lp.ConfigError, match="is a group"):
        helm.expand(S + GRID)


def test_random_comes_first_and_automatic_keys_last():
    (name,) = helm.expand(f"{S}num_prompt_tokens=5,model=together/ul2,random=1/2,tokenizer=default")
    keys = (
        "random=1/2,num_prompt_tokens=5,model=together_ul2,tokenizer=google_ul2,stop=hash,global_prefix=nlg"
    )
    assert str(name) == S + keys


A, B, C = (f"{S}model=a/b-1.5,num_prompt_tokens={n}" for n in (1, 2, 3))
NEW = f"""# we include "a {{note}}"
entries: [
  {{description: "mmlu:subject=anatomy,model=text", priority: 1, groups: ["x"]}}
  {{description: "{A}", priority: 1}}  // kept
  # {{description: "{S}model=off", priority: 1}}
  {{
    description = "{B}"
    priority = 2
  }},
  {{"description": "{C}"}}
]"""
OLD = f'"{A}": {{priority: 1}}\n"boolq:model=text": {{priority: 1}}\n"{B}": {{priority: 2}}\n"{C}": {{}}\n'


@pytest.mark.parametrize("text", [NEW, OLD], ids=["new", "old"])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_entries_of_both_forms(tmp_path, text, encoding):
    (path := tmp_path / "run_entries.conf").write_text(text, encoding=encoding, newline="\r\n")
    assert helm.read_entries(path) == [A, B, C]
    assert helm.read_entries(path, priority=1) == [A, C]


def test_a_list_of_names(tmp_path):
    (path := tmp_path / "names.txt").write_text(f"# ours\n {A} \n\nboolq:model=m\n{B}  # slow\n")
    assert helm.read_entries(path) == [A, B]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "no synthetic_efficiency entry"),
        (f'"{A}": {{priority: 2}}', "of priority 1"),
        (f"My runs\n{A}", "line 1"),
        (f"{A}\nsynthetic_eficiency:model=m", "does not start"),
        (NEW[:-1], "not HOCON"),
        ("entries: {a: 1}", "must be a list"),
        ("entries: [{priority: 1}]", "is not like"),
        (f'"{A}": {{priority: high}}', "whole number"),
        (f'"{A}": {{priorty: 3}}', "unknown field"),
        (f'entries: [{{description: "{A}"}} {{description: "{B}"}}]', "comma missing"),
        (f'entries: [{{description: "{A}"}}]\nentries: [{{description: "{B}"}}]', "twice"),
        (f'include "other.conf"\n{OLD}', "not supported"),
        ("entries: [{description: ${NAME}}]", "not supported"),
    ],
)
def test_a_bad_file_says_why(tmp_path, text, cause):
    (path := tmp_path / "f").write_text(text)
    with pytest.raises(lp.ConfigError, match=cause):
        helm.read_entries(path, priority=1)


@pytest.mark.parametrize(
    ("alias", "remedy"),
    [
        ("yandex/yalm", "voc_100b.sp"),
        ("tsinghua_glm", "ice_text.model"),
        ("TsinghuaKEG/ice", "ice_text.model"),
        ("ai21", "AI21's API"),
        ("cohere/cohere", "Cohere's API"),
        ("acme/own", "choose from: huggingface/gpt2"),
    ],
)
def test_a_tokenizer_that_cannot_be_loaded_says_what_to_supply(alias, remedy):
    with pytest.raises(lp.ConfigError, match=remedy):
        lp.get_tokenizer(f"helm:{alias}")
