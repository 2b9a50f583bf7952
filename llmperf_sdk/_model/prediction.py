"""Makes the result that a run would have, by a model of the server."""

import secrets
from collections.abc import Iterator, Mapping
from datetime import UTC, datetime
from typing import Any

from attrs import evolve

from llmperf_sdk._core.abilities import describe
from llmperf_sdk._core.engine.options import kept_options
from llmperf_sdk._core.engine.plan import RunPlan
from llmperf_sdk._core.errors import ConfigError
from llmperf_sdk._core.loads import Load, Replay
from llmperf_sdk._core.mask import mask_of
from llmperf_sdk._core.protocols import Context, Finding, Workload
from llmperf_sdk._core.request import Request
from llmperf_sdk._core.results.file import Ending
from llmperf_sdk._core.results.privacy import prompt_texts
from llmperf_sdk._core.results.record import Settings
from llmperf_sdk._core.schedule import describe_load
from llmperf_sdk._model.batching import Batcher
from llmperf_sdk._model.prompts import Prompts
from llmperf_sdk._model.sending import ModelSender
from llmperf_sdk._model.traffic import Traffic
from llmperf_sdk._model.traits import Reach, Traits
from llmperf_sdk._prompts.sizer import RequestSizer
from llmperf_sdk._result import Result

_FAR = 2


class _NoBackend:
    async def generate(self, request: Request, reply: object) -> None: ...


def predict(traits: Traits, workload: Workload, load: Load, options: Mapping[str, Any]) -> Result:
    assert traits.costs
    plan = RunPlan(load, options)
    if faults := plan.faults(_NoBackend(), workload):
        raise ConfigError("; ".join(faults))
    seed = own if isinstance(own := getattr(workload, "seed", None), int) else secrets.randbits(48)
    reported: dict[str, Finding] = {}
    context = _context(traits, workload, plan, seed, reported)
    traffic = Traffic(plan, iter(workload.requests(context)), seed)
    batcher = Batcher(traits.costs, traits.limits)
    traffic.sender = sender = ModelSender(
        traffic,
        batcher,
        Prompts(traits, context, getattr(workload, "generates_prompts", False)),
        plan,
        traits.form,
    )
    sender.run()
    if not (sender.records or sender.warmup_records):
        raise ConfigError("the workload gave no requests")
    if traffic.ran_out and plan.bounded:
        message = f"The workload ran out after {len(sender.records) + len(sender.warmup_records)} requests."
        reported["workload_ended"] = Finding("workload_ended", message, "Supply more, or ask for less.")
    findings = (_predicted(traits), *_beyond(traits, sender.reach), *traits.findings, *reported.values())
    return Result(
        settings=_settings(traits, workload, plan, context),
        records=sender.records,
        warmup_records=sender.warmup_records,
        ending=Ending(traffic.deadline if traffic.reached_deadline else sender.last_sent, findings),
        sources=None if any(prompt_texts(describe(workload))) else (),
    )


def _context(
    traits: Traits, workload: Workload, plan: RunPlan, seed: int, reported: dict[str, Finding]
) -> Context:
    def report(finding: Finding) -> None:
        reported.setdefault(finding.code, finding)

    context = Context(
        seed=seed,
        form=traits.form,
        load=plan.load,
        bounded=plan.bounded and not isinstance(plan.load, Replay),
        is_prediction=True,
        report=report,
        tokenizer=getattr(workload, "tokenizer", None),
        sizer=RequestSizer,
    )
    return evolve(context, count_on_server=context.count)


def _settings(traits: Traits, workload: Workload, plan: RunPlan, context: Context) -> Settings:
    tokenizer = context.tokenizer
    # The opening that every prompt shares explains as much of the cache hits as in a real run.
    template = {"template_tokens": traits.caching.template_tokens}
    return Settings(
        backend=traits.backend,
        workload=describe(workload),
        load=describe_load(plan.load),
        tokenizer=None if tokenizer is None else describe(tokenizer) | template,
        predicted=True,
        seed=context.seed,
        started=datetime.now(UTC).isoformat(timespec="milliseconds"),
        **kept_options(plan.options, mask_of(workload)),
    )


def errors_text(errors: Mapping[str, float]) -> str:
    return ", ".join(f"{name} {error:+.1%}" for name, error in errors.items())


def _predicted(traits: Traits) -> Finding:
    checked = f" On a load that it did not fit, it was off by: {errors_text(traits.errors)}." * bool(
        traits.errors
    )
    message = f"Nothing was measured: a model of the server predicts these figures.{checked}"
    return Finding("predicted", message, "Confirm a decision with a real run, above all near saturation.")


def _beyond(traits: Traits, needed: Reach) -> Iterator[Finding]:
    """Yield a finding if the run goes where the probe did not, and a limit may lie."""
    reached, limits = traits.reach, traits.limits
    sizes = [
        (needed.prompt_tokens, reached.prompt_tokens, "tokens in a prompt"),
        (needed.streams * (limits.max_batch is None), reached.streams, "streams at once"),
        (needed.kv_tokens * (limits.kv_tokens is None), reached.kv_tokens, "tokens in the batch"),
    ]
    asked, probed, what = max(sizes, key=lambda size: size[0] / max(size[1], 1))
    if asked > 1.1 * probed:
        yield Finding(
            "far_beyond_probe" if asked > _FAR * probed else "beyond_probe",
            f"The run has up to {asked:,} {what}, and the probe only {probed:,}, so a limit may lie between.",
            "Probe again with a higher max_prompt_tokens, max_concurrency or max_seconds.",
        )
