"""Chooses the table to export for each kind of subject."""

from llmperf_sdk._compare.comparison import Comparison
from llmperf_sdk._compare.rows import difference_table
from llmperf_sdk._core.errors import ConfigError
from llmperf_sdk._history.history import History, history_table
from llmperf_sdk._result import data_of
from llmperf_sdk._studies.cells import CELL_COLUMNS, Sweep, columns_of
from llmperf_sdk._studies.sizing import Sizing, sizing_table
from llmperf_sdk._studies.trials import TRIAL_COLUMNS, Capacity, each_trial
from llmperf_sdk._subjects import Subject
from llmperf_sdk._tables.requests import request_table
from llmperf_sdk._tables.table import ExportTable


def table_of(subject: Subject) -> ExportTable:
    if isinstance(subject, Comparison):
        return difference_table(subject.pairs)
    if isinstance(subject, Sizing):
        return sizing_table(subject)
    if isinstance(subject, History):
        return history_table(subject)
    if isinstance(subject, Sweep):
        cells = ((columns_of(cell), data_of(cell.result)) for cell in subject if cell.result)
        return request_table(CELL_COLUMNS, cells)
    if isinstance(subject, Capacity):
        trials = ((place, data_of(trial.result)) for place, trial in each_trial(subject))
        return request_table(TRIAL_COLUMNS, trials)
    if data_of(subject).ending.reported:
        raise ConfigError("this result has only a summary, and so no rows for a table; export it as .json")
    return request_table({}, [({}, data_of(subject))])
