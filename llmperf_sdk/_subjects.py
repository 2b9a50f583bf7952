"""The kinds of outcome that reports, exports and commands take."""

from llmperf_sdk._compare.comparison import Comparison
from llmperf_sdk._history.history import History
from llmperf_sdk._model.server_model import ServerModel
from llmperf_sdk._result import Result
from llmperf_sdk._studies.cells import Sweep
from llmperf_sdk._studies.consistency import Consistency
from llmperf_sdk._studies.constraint_cost import ConstraintCost
from llmperf_sdk._studies.repeats import Repeats
from llmperf_sdk._studies.sizing import Sizing
from llmperf_sdk._studies.trials import Capacity

Subject = Result | Comparison | Sweep | Capacity | Sizing | History
Measured = Result | Sweep | Capacity | Sizing | Repeats | ServerModel | Consistency | ConstraintCost
