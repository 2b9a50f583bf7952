"""No file gets to run code, or to have an address or another file fetched."""

import json
import pickle

import pytest
from command_line import llmperf
from made_up import made_up
from scripted import Listed, Server, whole

import llmperf_helm as helm
import llmperf_sdk as lp

ENTRY = "synthetic_efficiency:model=a/b,tokenizer=default,num_prompt_tokens=1,num_output_tokens=2"
ENTRIES = f'entries: [{{description: "{ENTRY}", priority: 1}}]\n'


@pytest.fixture
def server():
    with Server(whole({})) as server:
        yield server
        assert server.connections == 0


@pytest.mark.parametrize("before", ["", 'x = """ " """, ', 'x = """\n#""", '])
@pytest.mark.parametrize(
    "form", ['include "{file}"', 'INCLUDE required(file("{file}"))', 'include url("{url}")']
)
def test_hocon_includes_nothing(tmp_path, server, before, form):
    (other := tmp_path / "other.conf").write_text(ENTRIES)
    (tmp_path / "a.conf").write_text("a = {b = 1}\n" + before + form.format(file=other, url=server.url))
    with pytest.raises(lp.ConfigError, match=r"not supported|not HOCON"):
        helm.read_entries(tmp_path / "a.conf")


def test_hocon_reads_no_variable(tmp_path):
    (tmp_path / "a.conf").write_text(ENTRIES + 'x = """ " """ ${HOME} "y"\n')
    with pytest.raises(lp.ConfigError, match="not supported"):
        helm.read_entries(tmp_path / "a.conf")


def test_a_comment_may_speak_of_includes(tmp_path):
    (tmp_path / "a.conf").write_text(f'# include "old.conf"\n{ENTRIES.strip()} # we include this\n')
    assert helm.read_entries(tmp_path / "a.conf") == [ENTRY]


@pytest.mark.filterwarnings("ignore:The metaschema")
@pytest.mark.parametrize("key", ["$ref", "$dynamicRef", "$schema"])
def test_a_schema_fetches_no_reference(server, key):
    class Answers:
        async def generate(self, request, reply):
            reply.text("1")
            reply.finish("stop")

    request = lp.Request("a", constraint=lp.Constraint(json_schema={key: server.url}))
    (record,) = lp.run(Answers(), Listed(request), lp.Concurrency(1)).records
    assert record.conformance == ("conforms" if key == "$schema" else "unchecked")


def test_the_tokenizer_that_a_result_names_is_not_loaded(tmp_path, server):
    ran, folder = tmp_path / "ran", tmp_path / "tokenizer"
    folder.mkdir()
    (folder / "own.py").write_text(f"open({str(ran)!r}, 'w')")
    (folder / "tokenizer_config.json").write_text(
        json.dumps({"auto_map": {"AutoTokenizer": ["own.A", None]}})
    )
    named = {"tokenizer": {"name": str(folder), "trust_remote_code": True}, "backend": {"url": server.url}}
    made_up([1, 2, 3], **named).save(path := tmp_path / "a.jsonl")
    assert "latency" in llmperf("compare", path, path).stdout
    assert not ran.exists()


@pytest.mark.parametrize(
    "line", ["tokenizer_options = {trust_remote_code = true}", "trust_remote_code = true"]
)
def test_a_sweep_file_cannot_consent_to_code(tmp_path, server, line):
    (path := tmp_path / "a.toml").write_text(f'[backends.a]\nurl = "{server.url}"\ntokenizer = "."\n{line}')
    assert "a file cannot set trust_remote_code" in llmperf("sweep", path).stderr


@pytest.mark.parametrize("read", [lp.load_result, lambda path: list(lp.Dataset(path).requests(lp.Context()))])
def test_a_pickle_is_not_opened(tmp_path, read):
    class Writes:
        def __reduce__(self):
            return open, (str(tmp_path / "ran"), "w")

    (tmp_path / "a.pkl").write_bytes(pickle.dumps(Writes()))
    with pytest.raises(lp.LLMPerfError):
        read(tmp_path / "a.pkl")
    assert not (tmp_path / "ran").exists()
