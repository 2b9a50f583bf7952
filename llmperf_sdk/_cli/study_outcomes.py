"""Gives a study's JSON and its exit code."""

from typing import Any

from llmperf_sdk._cli.output import Exit
from llmperf_sdk._cli.run_outcome import exit_code_of_run, lost_output, run_verdict
from llmperf_sdk._model.server_model import ServerModel
from llmperf_sdk._studies.cells import NOT_SENT, Sweep
from llmperf_sdk._studies.consistency import Consistency
from llmperf_sdk._studies.constraint_cost import ConstraintCost
from llmperf_sdk._studies.repeats import Repeats
from llmperf_sdk._studies.sizing import Sizing
from llmperf_sdk._studies.trials import Capacity

Studied = Sweep | Capacity | Sizing | Repeats | ServerModel | Consistency | ConstraintCost


def as_dict(outcome: Studied) -> dict[str, Any]:
    if isinstance(outcome, Consistency):
        names = ("consistent", "compared", "differences", "largest_drift")
        return {name: getattr(outcome, name) for name in names}
    if isinstance(outcome, ConstraintCost):
        return {
            **outcome.constrained.to_dict(),
            "plain": outcome.plain.to_dict(),
            "ratios": {metric: outcome.ratio(metric) for metric in ("ttft", "tpot", "latency")},
            "first_use_ttft": outcome.first_use.ttft,
            "second_use_ttft": outcome.second_use.ttft,
        }
    return outcome.to_dict()


def exit_code_of_study(outcome: Studied) -> Exit:
    if isinstance(outcome, Consistency):
        return exit_code_of_run(outcome.result) or (Exit.OK if outcome.consistent else Exit.CHECK_FAILED)
    if isinstance(outcome, ConstraintCost):
        return exit_code_of_run(outcome.constrained) or exit_code_of_run(outcome.plain)
    if isinstance(outcome, ServerModel):
        return Exit.OK if outcome.can_predict else Exit.INCONCLUSIVE
    if isinstance(outcome, Repeats):
        return _together(set(map(exit_code_of_run, outcome.runs)))
    if lost_output(outcome.findings):
        return Exit.SOME_FAILED
    if isinstance(outcome, Sizing):
        return _of_sizing(outcome)
    return _of_search(outcome) if isinstance(outcome, Capacity) else _of_sweep(outcome)


def _of_sweep(sweep: Sweep) -> Exit:
    tried = [cell for cell in sweep if cell.result or not str(cell.error).startswith(NOT_SENT)]
    code = _together({run_verdict(cell.result) if cell.result else Exit.ALL_FAILED for cell in tried})
    has_objectives = any(cell.result and cell.result.summary.objectives for cell in tried)
    return Exit.INCONCLUSIVE if code == Exit.OK and has_objectives and not sweep.objectives_met else code


def _of_sizing(sizing: Sizing) -> Exit:
    codes = {_of_search(each.search) for each in sizing}
    if sizing.best:  # a target that cannot meet the objectives is an answer too
        codes.discard(Exit.CHECK_FAILED)
    return Exit.INCONCLUSIVE if codes >= {Exit.CHECK_FAILED, Exit.INCONCLUSIVE} else _together(codes)


def _together(codes: set[Exit]) -> Exit:
    if codes <= {Exit.ALL_FAILED}:
        return Exit.ALL_FAILED
    if Exit.CHECK_FAILED in codes:
        return Exit.CHECK_FAILED
    return Exit.SOME_FAILED if codes & {Exit.ALL_FAILED, Exit.SOME_FAILED} else max(codes)


def _of_search(search: Capacity) -> Exit:
    if search.capacity is None and any(finding.code == "max_cost_reached" for finding in search.findings):
        return Exit.INCONCLUSIVE
    if not any(trial.result.summary.succeeded for trial in search.trials):
        return Exit.ALL_FAILED
    if any(finding.code == "worker_lost" for finding in search.findings):
        return Exit.SOME_FAILED
    if search.stopped_by == "unknown":
        return Exit.INCONCLUSIVE
    return Exit.CHECK_FAILED if search.capacity is None else Exit.OK
