"""Builds a command's workloads from its plan and flags."""

import attrs

from llmperf_sdk._cli.flags import given
from llmperf_sdk._cli.plan import SOURCE_FLAGS, Plan
from llmperf_sdk._cli.targets import Setup, Targets
from llmperf_sdk._cli.workload_flags import NO_TOKENIZER, NeedsTokenizer, WorkloadFlags, workload_of_table
from llmperf_sdk._core.errors import ConfigError
from llmperf_sdk._core.protocols import Tokenizer, Workload
from llmperf_sdk._workloads.amend import amend


def named_workloads(plan: Plan, flags: WorkloadFlags, tokenizer: Tokenizer | None) -> dict[str, Workload]:
    """Return those of the plan's tables, under the flags. There are none if a flag names another source."""
    tables = plan.workloads
    if flags.workload in tables:
        tables, flags = {flags.workload: tables[flags.workload]}, attrs.evolve(flags, workload=None)
    elif plan.typed & SOURCE_FLAGS:
        return {}
    typed, workloads = plan.only_typed(flags).options(), {}
    if tables and (shared := flags.options().keys() - typed.keys()):
        raise ConfigError(f"{plan.path}: {shared.pop()} does not go with [workloads]; set it there")
    for name, table in tables.items():
        assert plan.path
        try:
            workload = workload_of_table(table, given(tokenizer=tokenizer, seed=flags.seed), plan.path, typed)
        except ConfigError as error:
            kind = NeedsTokenizer if isinstance(error, NeedsTokenizer) else ConfigError
            raise kind(f"{plan.path}, [workloads.{name}]: {error}") from None
        workloads[name] = flags.with_models(workload)
    return workloads


def one_workload(plan: Plan, flags: WorkloadFlags, tokenizer: Tokenizer | None) -> Workload:
    if plan.saved and not plan.typed & SOURCE_FLAGS:
        from llmperf_sdk._rerun import workload_of

        if plan.saved.tokenizer and tokenizer is None:
            raise NeedsTokenizer(NO_TOKENIZER)
        return flags.with_models(workload_of(plan.saved, tokenizer, flags.options() | given(seed=flags.seed)))
    if len(plan.workloads) > 1 and not (flags.workload or plan.typed & SOURCE_FLAGS):
        raise ConfigError(
            f"{plan.path} has several workloads; pick one with --workload: {', '.join(plan.workloads)}"
        )
    named = named_workloads(plan, flags, tokenizer)
    return next(iter(named.values())) if named else flags.build_with(tokenizer)


def target_and_workload(targets: Targets, flags: WorkloadFlags) -> tuple[Setup, Workload]:
    """Return the one target and its workload. The server is asked for a tokenizer only if that needs one."""
    without_tokenizer: list[Workload] = []

    def needs_tokenizer() -> bool:
        try:
            without_tokenizer.append(one_workload(targets.plan, flags, None))
        except NeedsTokenizer:
            return True
        return False

    setup = targets.one(needs_tokenizer)
    workload = (
        without_tokenizer[0] if without_tokenizer else one_workload(targets.plan, flags, setup.tokenizer)
    )
    return setup, amend(workload, stop=stop) if (stop := setup.settings.get("stop")) else workload
