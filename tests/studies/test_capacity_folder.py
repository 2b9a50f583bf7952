import json
import shutil

import anyio
import pytest
from command_line import llmperf
from fakes import Calls, Numbered, Steady, in_virtual_time, virtual_search

import llmperf_sdk as lp


def search(out, backend=None, objective="ttft.p50 <= 1", **options):
    options = {"by": "concurrency", "highest": 4, "duration": 1} | options
    return virtual_search(backend or Steady(0.05, 0.05), Numbered(), [objective], out=out, **options)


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


def cancelled_at(streams, out, steady, **options):
    async def main():
        async def generate(request, reply):
            if steady.open == streams - 1:
                scope.cancel()
            await steady.generate(request, reply)

        backend = Calls(generate)
        with anyio.CancelScope() as scope:
            try:
                await lp.afind_capacity(backend, Numbered(), ["ttft.p50 <= 1"], out=out, **options)
            except anyio.get_cancelled_exc_class() as cancellation:
                so_far.append(cancellation.result)
                raise

    so_far = []
    in_virtual_time(main)
    return so_far[0]


def test_a_cancelled_search_resumes_without_repeating_a_trial(tmp_path):
    options = {"by": "concurrency", "highest": 16, "duration": 30}
    so_far = cancelled_at(16, tmp_path, Steady(0.5, 0.5), **options)
    assert ([trial.level for trial in so_far.trials], so_far.stopped_by) == ([1, 4], "unfinished")
    assert lp.load_capacity(tmp_path) == so_far
    with pytest.raises(lp.ConfigError, match="duration was 30 and is 20"):
        search(tmp_path, Calls(Steady().generate), **options | {"duration": 20})

    backend, reported = Steady(0.5, 0.5), []
    found = search(tmp_path, Calls(backend.generate), progress=reported.append, **options)
    assert found.trials == (*so_far.trials, *reported)
    assert (found.capacity, len(backend.prompts)) == (16, 16 + len(reported[0].result.records))
    assert lp.load_capacity(tmp_path) == found
    interrupted = lp.load_result(tmp_path / "run-03.try0.jsonl")
    assert interrupted.settings.seed != found.trials[2].result.settings.seed  # its prompts are in the cache


def test_a_run_that_ended_the_search_with_an_error_is_made_again(tmp_path):
    async def generate(request, reply):
        await anyio.sleep(0.05)
        if is_up:
            reply.text("a")
            reply.finish("length", output_tokens=1)

    is_up, options = False, {"by": "rate", "highest": 5, "arrivals": "constant"}
    with pytest.raises(lp.ConfigError, match="requests failed"):
        search(tmp_path, Calls(generate), **options)
    is_up = True
    assert search(tmp_path, Calls(generate), **options).capacity == 5


def test_it_opens_as_windows_saves_it(searched, folder):
    path = folder / "capacity.json"
    path.write_text(path.read_text(), encoding="utf-16", newline="\r\n")
    assert lp.load_capacity(folder) == searched[0]


@pytest.mark.parametrize(
    ("name", "change", "cause"),
    [
        ("capacity.json", lambda text: text[:100], "capacity.json is cut off at line"),
        ("capacity.json", lambda text: "[]", "not a file of the format llmperf_sdk.capacity"),
        ("capacity.json", lambda text: text.replace('"version": 2', '"version": 3'), "version 3.*upgrade"),
        ("capacity.json", lambda text: text.replace('"version": 2,', ""), "version is missing"),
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


def interrupted_after(trials, out, **options):
    def interrupt(trial):
        seen.append(trial)
        if len(seen) == trials:
            raise KeyboardInterrupt

    seen = []
    with pytest.raises(KeyboardInterrupt):
        search(out, progress=interrupt, **options)


def test_a_run_whose_file_was_cut_off_is_made_again(tmp_path):
    interrupted_after(1, tmp_path)
    lines = (tmp_path / "run-01.jsonl").read_text().splitlines(keepends=True)
    (tmp_path / "run-01.jsonl").write_text("".join(lines[:4]))
    found = search(tmp_path)
    assert len(found.trials[0].result.records) == 10
    assert lp.load_capacity(tmp_path) == found


def test_saved_trials_are_kept_when_the_run_that_chose_the_first_rate_is_made_again(tmp_path):
    options = {"by": "rate", "highest": 500, "arrivals": "constant"}
    interrupted_after(1, tmp_path, **options)
    first = lp.load_capacity(tmp_path).trials[0]
    (tmp_path / "run-01.jsonl").unlink()
    assert search(tmp_path, Steady(0.04, 0.04), **options).trials[0] == first
