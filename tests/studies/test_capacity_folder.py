import json
import shutil
from unittest.mock import patch

import pytest
from command_line import llmperf
from fakes import Numbered, Steady, virtual_run

import llmperf_sdk as lp


def search(out, **options):
    with patch("llmperf_sdk._studies.capacity.run", virtual_run):
        options = {"by": "concurrency", "highest": 4, "duration": 1} | options
        return lp.find_capacity(Steady(0.05, 0.05), Numbered(), ["ttft.p50 <= 1"], out=out, **options)


@pytest.fixture(scope="module")
def searched(tmp_path_factory):
    return search(folder := tmp_path_factory.mktemp("search")), folder


@pytest.fixture
def folder(searched, tmp_path):
    return shutil.copytree(searched[1], tmp_path / "search")


def test_a_search_loads_back_equal_and_is_not_overwritten(searched, folder):
    with pytest.raises(lp.ConfigError, match="holds an earlier search"):
        search(folder)
    loaded = lp.load_capacity(folder)
    assert (loaded, str(loaded)) == (searched[0], str(searched[0]))
    assert (loaded.capacity, type(loaded.capacity)) == (4, int)


def test_the_lone_run_that_picks_a_first_rate_is_not_a_trial(tmp_path):
    found = search(tmp_path, by="rate", highest=30, arrivals="constant")
    assert lp.load_capacity(tmp_path) == found
    assert len(list(tmp_path.glob("run-*"))) == len(found.trials) + 1


def test_an_interrupted_search_keeps_its_trials(tmp_path):
    def interrupt(trial):
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        search(tmp_path, progress=interrupt)
    loaded = lp.load_capacity(tmp_path)
    assert (loaded.stopped_by, loaded.bracket) == ("unfinished", (1, None))


def test_it_opens_as_windows_saves_it(searched, folder):
    path = folder / "capacity.json"
    path.write_text(path.read_text(), encoding="utf-16", newline="\r\n")
    assert lp.load_capacity(folder) == searched[0]


@pytest.mark.parametrize(
    ("name", "change", "cause"),
    [
        ("capacity.json", lambda text: text[:100], "capacity.json is cut off or damaged.*truncated"),
        ("capacity.json", lambda text: "[]", "not the record of one of our capacity searches"),
        ("capacity.json", lambda text: text.replace('"version": 1', '"version": 2'), "version 2.*upgrade"),
        ("capacity.json", lambda text: text.replace('"version": 1,', ""), "version is missing"),
        ("capacity.json", lambda text: text.replace('"met"', '"fine"'), r"'fine'.*trials\[0\].verdict"),
        ("capacity.json", lambda text: text.replace('"level": 4', '"level": 4.5'), "not a whole number"),
        ("capacity.json", lambda text: text.replace('"run": 2', '"run": 1'), "the same run"),
        ("capacity.json", lambda text: text.replace('"run": 2', '"run": 9'), "run-09.jsonl: No such file"),
        ("run-02.jsonl", lambda text: text[: len(text) // 2], "run-02.jsonl is cut off"),
        ("run-02.jsonl", lambda text: "{}", "run-02.jsonl is damaged: it is not a result"),
    ],
)
def test_a_cut_foreign_or_newer_file_names_the_cause(folder, name, change, cause):
    (folder / name).write_text(change((folder / name).read_text()))
    with pytest.raises(lp.LLMPerfError, match=cause):
        lp.load_capacity(folder)


def test_another_folder_or_a_file_is_refused(folder):
    with pytest.raises(lp.ConfigError, match=r"has no capacity\.json"):
        lp.load_capacity(folder.parent)
    with pytest.raises(lp.ConfigError, match="is not a folder"):
        lp.load_capacity(folder / "run-01.jsonl")


def test_the_commands_open_the_folder(searched, folder):
    assert json.loads(llmperf("show", folder, "--json").stdout) == searched[0].to_dict()
    assert llmperf("report", folder, cwd=folder).returncode == 0
    assert "<h1>Capacity: 4 streams" in (folder / "report.html").read_text(encoding="utf-8")
