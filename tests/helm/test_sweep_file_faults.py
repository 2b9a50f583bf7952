from command_line import llmperf


def test_values_that_would_crash_or_mislead_are_listed(simulated, tmp_path):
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
    (tmp_path / "plan.toml").write_text(plan)
    done = llmperf("sweep", tmp_path / "plan.toml", "--dry-run")
    assert done.returncode == 2
    for fault in ("out must be", "under several names", "local/a: stop must be"):
        assert fault in done.stderr
