from command_line import llmperf


def test_values_that_would_crash_or_mislead_are_named(simulated, tmp_path):
    plan = f"""
        prompt_tokens = 32
        output_tokens = 2
        out = 3
        [backends.local]
        url = "{simulated.url}"
        tokenizer = "simulated"
        model = "one"
        [models.a]
        stop = 3
        [models.b]
    """
    faults = {"out = 3": "out must be", 'model = "one"': "under several names", "stop = 3": "a: stop must be"}
    for line, fault in faults.items():
        (tmp_path / "plan.toml").write_text(plan)
        done = llmperf("sweep", tmp_path / "plan.toml", "--dry-run")
        assert (done.returncode, fault in done.stderr) == (2, True)
        plan = plan.replace(line, "")
