"""The parts of HELM's output files that we read. HELM leaves out the fields that are null."""

from typing import Annotated, Any

from msgspec import Meta, Struct, field

_Count = Annotated[int, Meta(ge=0)]
_Seconds = Annotated[float, Meta(ge=0, lt=1e9)]
_WANTED = ("inference_runtime", "batch_size", "num_prompt_tokens", "num_output_tokens", "finish_reason_")

Key = tuple[str | None, int, str | None]


class Adapter(Struct):
    model: str | None = None
    model_deployment: str | None = None
    max_tokens: _Count | None = None
    temperature: float | None = None
    stop_sequences: list[str] = []


class Arguments(Struct):
    num_prompt_tokens: _Count | None = None
    num_input_tokens: _Count | None = None
    tokenizer: str | None = None

    @property
    def prompt_tokens(self) -> int | None:
        return self.num_prompt_tokens or self.num_input_tokens


class Scenario(Struct):
    args: Arguments = field(default_factory=Arguments)


class RunSpec(Struct):
    name: str
    adapter_spec: Adapter
    scenario_spec: Scenario = field(default_factory=Scenario)


class Named(Struct):
    name: str


class Stat(Struct):
    name: Named
    count: _Count
    mean: float | None = None

    @property
    def is_wanted(self) -> bool:
        return self.count == 1 and self.name.name.startswith(_WANTED)

    def __post_init__(self) -> None:
        if self.is_wanted and (self.mean is None or not 0 <= self.mean < 1e9):
            raise ValueError(f"{self.name.name} has the mean {self.mean}")


class InstanceStats(Struct):
    instance_id: str
    stats: list[Stat]
    train_trial_index: int = 0
    perturbation: Named | None = None

    @property
    def key(self) -> Key:
        return self.instance_id, self.train_trial_index, self.perturbation.name if self.perturbation else None

    @property
    def values(self) -> dict[str, float]:
        """The statistics that describe a single request."""
        return {stat.name.name: stat.mean for stat in self.stats if stat.is_wanted and stat.mean is not None}


class Instance(Struct):
    id: str | None = None
    perturbation: Named | None = None


class Request(Struct):
    prompt: str | None = None
    max_tokens: _Count | None = None
    echo_prompt: bool = False


class Reason(Struct):
    reason: str | None = None


class Completion(Struct):
    text: str
    tokens: list[Any]
    finish_reason: Reason | None = None


class Result(Struct):
    success: bool
    cached: bool
    completions: list[Completion]
    request_time: _Seconds | None = None
    request_datetime: float | None = None
    error: str | None = None
    batch_size: _Count | None = None
    batch_request_time: _Seconds | None = None


class RequestState(Struct):
    instance: Instance
    request: Request
    result: Result | None = None
    train_trial_index: int = 0

    @property
    def key(self) -> Key:
        perturbation = self.instance.perturbation
        return self.instance.id, self.train_trial_index, perturbation.name if perturbation else None


class ScenarioState(Struct):
    request_states: list[RequestState]
