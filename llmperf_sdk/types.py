"""The parts of results and the outcomes of studies, for annotations and for plugins that build them."""

from typing import TYPE_CHECKING

from llmperf_sdk._core.lazy import lazy_exports

if TYPE_CHECKING:
    from llmperf_sdk._compare.compare import Runs
    from llmperf_sdk._compare.comparison import Comparison
    from llmperf_sdk._compare.gate import Decision, Gate
    from llmperf_sdk._compare.pair import Pair
    from llmperf_sdk._compare.verdicts import Difference, Verdict
    from llmperf_sdk._core.constraint import BaseConstraint, Conformance, ConstraintKind
    from llmperf_sdk._core.engine.options import RunOptions, SharedOptions
    from llmperf_sdk._core.executor import Executor, Link
    from llmperf_sdk._core.loads import Load, Part
    from llmperf_sdk._core.protocols import Form, Share, Task
    from llmperf_sdk._core.reply_log import ErrorKind, Token
    from llmperf_sdk._core.request import Message
    from llmperf_sdk._core.results.metrics import Outcome
    from llmperf_sdk._core.results.prices import Prices
    from llmperf_sdk._core.results.record import CountedBy, Note, ServerSample, Settings, Status, ToolCall
    from llmperf_sdk._core.results.store import Records
    from llmperf_sdk._core.streams import Readable, Writable
    from llmperf_sdk._core.writing import Sources
    from llmperf_sdk._function import Answer, Pieces
    from llmperf_sdk._groups import Groups
    from llmperf_sdk._history.changes import Change
    from llmperf_sdk._history.history import History
    from llmperf_sdk._history.runs import Since, Source
    from llmperf_sdk._model.causes import Cause
    from llmperf_sdk._model.costs import StepCosts
    from llmperf_sdk._model.explanation import Explanation
    from llmperf_sdk._model.server_model import ServerModel
    from llmperf_sdk._prompts.counting import Count
    from llmperf_sdk._prompts.images import ImageSize
    from llmperf_sdk._prompts.lengths import Length
    from llmperf_sdk._prompts.sources import Text
    from llmperf_sdk._studies.cells import Cell, Sweep
    from llmperf_sdk._studies.consistency import Consistency, Mismatch
    from llmperf_sdk._studies.constraint_cost import ConstraintCost
    from llmperf_sdk._studies.replicas import Deployment
    from llmperf_sdk._studies.sizing import Sizing
    from llmperf_sdk._studies.trials import By, Capacity, StoppedBy, Trial
    from llmperf_sdk._studies.verdict import TrialVerdict
    from llmperf_sdk._subjects import Measured, Subject
    from llmperf_sdk._traces.time_units import TimeUnit
else:
    __getattr__, __dir__ = lazy_exports(
        __name__,
        {
            "_compare.compare": "Runs",
            "_compare.comparison": "Comparison",
            "_compare.gate": "Decision Gate",
            "_compare.pair": "Pair",
            "_compare.verdicts": "Difference Verdict",
            "_core.constraint": "BaseConstraint Conformance ConstraintKind",
            "_core.engine.options": "RunOptions SharedOptions",
            "_core.executor": "Executor Link",
            "_core.loads": "Load Part",
            "_core.protocols": "Form Share Task",
            "_core.reply_log": "ErrorKind Token",
            "_core.request": "Message",
            "_core.results.metrics": "Outcome",
            "_core.results.prices": "Prices",
            "_core.results.record": "CountedBy Note ServerSample Settings Status ToolCall",
            "_core.results.store": "Records",
            "_core.streams": "Readable Writable",
            "_core.writing": "Sources",
            "_traces.time_units": "TimeUnit",
            "_function": "Answer Pieces",
            "_groups": "Groups",
            "_history.changes": "Change",
            "_history.history": "History",
            "_history.runs": "Since Source",
            "_model.causes": "Cause",
            "_model.costs": "StepCosts",
            "_model.explanation": "Explanation",
            "_model.server_model": "ServerModel",
            "_prompts.counting": "Count",
            "_prompts.images": "ImageSize",
            "_prompts.lengths": "Length",
            "_prompts.sources": "Text",
            "_studies.cells": "Cell Sweep",
            "_studies.consistency": "Consistency Mismatch",
            "_studies.constraint_cost": "ConstraintCost",
            "_studies.replicas": "Deployment",
            "_studies.sizing": "Sizing",
            "_studies.trials": "By Capacity StoppedBy Trial",
            "_studies.verdict": "TrialVerdict",
            "_subjects": "Measured Subject",
        },
    )

__all__ = [
    "Answer",
    "BaseConstraint",
    "By",
    "Capacity",
    "Cause",
    "Cell",
    "Change",
    "Comparison",
    "Conformance",
    "Consistency",
    "ConstraintCost",
    "ConstraintKind",
    "Count",
    "CountedBy",
    "Decision",
    "Deployment",
    "Difference",
    "ErrorKind",
    "Executor",
    "Explanation",
    "Form",
    "Gate",
    "Groups",
    "History",
    "ImageSize",
    "Length",
    "Link",
    "Load",
    "Measured",
    "Message",
    "Mismatch",
    "Note",
    "Outcome",
    "Pair",
    "Part",
    "Pieces",
    "Prices",
    "Readable",
    "Records",
    "RunOptions",
    "Runs",
    "ServerModel",
    "ServerSample",
    "Settings",
    "Share",
    "SharedOptions",
    "Since",
    "Sizing",
    "Source",
    "Sources",
    "Status",
    "StepCosts",
    "StoppedBy",
    "Subject",
    "Sweep",
    "Task",
    "Text",
    "TimeUnit",
    "Token",
    "ToolCall",
    "Trial",
    "TrialVerdict",
    "Verdict",
    "Writable",
]
