"""The table of run options. Functions, studies, flags, plan files and saved settings all follow it."""

import inspect
import textwrap
from collections.abc import Callable, Collection, Iterable, Mapping
from functools import partial
from os import PathLike
from typing import Annotated, Any, Literal, TypedDict, TypeVar, cast, get_args

from attrs import fields_dict, frozen

from llmperf_sdk._core.errors import ConfigError, check_amount, check_choice, check_count
from llmperf_sdk._core.executor import Executor
from llmperf_sdk._core.mask import Mask, masked_values
from llmperf_sdk._core.results.notes import as_tags
from llmperf_sdk._core.results.objective import Objective, as_objective, as_texts
from llmperf_sdk._core.results.prices import Prices, check_prices
from llmperf_sdk._core.results.record import Note, RequestRecord, Settings

Function = TypeVar("Function", bound=Callable[..., object])
MAX_WORKERS = 1024


@frozen(kw_only=True)
class Progress:
    """How far a run has come. Warm-up requests count only in ``in_flight`` and ``warmed_up``."""

    elapsed: float
    """Seconds since the load began."""
    succeeded: int
    failed: int
    in_flight: int
    warmed_up: int


@frozen
class Option:
    default: object
    check: Callable[[str, Any], object]
    """Takes the name and a value other than the default, and raises ConfigError for a bad one."""
    help: str


def _must_be(wanted: str, kind: Any) -> Callable[[str, object], None]:
    def check(name: str, value: object) -> None:
        if not isinstance(value, kind):
            raise ConfigError(f"{name} must be {wanted}")

    return check


def _check_objectives(name: str, objectives: tuple[str, ...]) -> None:
    if faults := [fault for text in objectives for fault in faults_of(as_objective, text)]:
        raise ConfigError("; ".join(faults))


def _check_workers(name: str, workers: object) -> None:
    if isinstance(workers, str):
        check_choice(f"word for {name} (or give a number)", workers, ["auto"])
    else:
        check_count(name, workers, maximum=MAX_WORKERS)


_count_from_zero = partial(check_count, minimum=0)


class SharedOptions(TypedDict, total=False):
    """The options of a run that every study also takes, and passes on to each of its runs."""

    warmup: Annotated[
        int | None,
        Option(
            None,
            _count_from_zero,
            "Unmeasured requests to send first. By default, commands and studies send one for each stream, "
            "or a second's worth at a rate, and lp.run sends none.",
        ),
    ]
    timeout: Annotated[
        float, Option(600, check_amount, "Seconds for one request, connecting and retries included.")
    ]
    retries: Annotated[
        int,
        Option(
            0, _count_from_zero, "Times to resend a request after a rate limit, a 5xx or a broken stream."
        ),
    ]
    max_cost: Annotated[
        float | None,
        Option(
            None,
            check_amount,
            "Stop the run, or the whole study, before it could cost more. It needs prices.",
        ),
    ]
    workers: Annotated[
        int | Literal["auto"],
        Option(
            1,
            _check_workers,
            'Split the load over this many processes. "auto", the command line\'s default, takes more than '
            "one where the load may need them and cores are idle.",
        ),
    ]
    executor: Annotated[
        str | Executor | None,
        Option(
            None,
            _must_be('a name, such as "ray"', str | Executor),
            'Where workers run, if not on this machine: "ray", or "ray:ADDRESS".',
        ),
    ]
    tags: Annotated[
        Mapping[str, Note] | None,
        Option(None, lambda name, tags: as_tags(tags), 'Facts to keep with the run, like {"commit": "abc"}.'),
    ]
    on_record: Annotated[
        Callable[[RequestRecord], object] | None,
        Option(
            None,
            _must_be("a function", Callable),
            "Called with each measured request's record, off the timed path. It may be async.",
        ),
    ]


class RunOptions(SharedOptions, total=False):
    """The keyword options of ``run``, ``arun`` and ``start``."""

    requests: Annotated[int | None, Option(None, check_count, "Stop after this many measured requests.")]
    duration: Annotated[
        float | None,
        Option(None, check_amount, "Stop sending after this many seconds from the end of warm-up and ramp."),
    ]
    objectives: Annotated[
        Iterable[Objective | str],
        Option(
            (),
            _check_objectives,
            'Limits to judge the run by, such as "ttft.p99 <= 500ms" or "goodput >= 5".',
        ),
    ]
    prices: Annotated[
        Prices | None,
        Option(
            None,
            lambda name, prices: check_prices(prices),
            'For a million tokens, {"input": ..., "output": ...}, or for the deployment, {"hour": ...}.',
        ),
    ]
    out: Annotated[
        str | PathLike[str] | None,
        Option(
            None, _must_be("a path", str | PathLike), "A new file, which gets each record as it finishes."
        ),
    ]
    progress: Annotated[
        Callable[[Progress], object] | None,
        Option(
            None,
            _must_be("a function", Callable),
            "Called with a Progress five times a second and at the end, off the timed path. It may be async.",
        ),
    ]


OPTIONS: dict[str, Option] = {name: get_args(hint)[1] for name, hint in RunOptions.__annotations__.items()}
OPTION_TYPES: dict[str, Any] = {name: get_args(hint)[0] for name, hint in RunOptions.__annotations__.items()}
SHARED_OPTIONS = tuple(SharedOptions.__annotations__)


def with_defaults(options: Mapping[str, Any]) -> RunOptions:
    """Return the options with every default filled in, and the objectives as text."""
    filled = {name: option.default for name, option in OPTIONS.items()} | dict(options)
    filled["objectives"] = as_texts(filled["objectives"])
    return cast(RunOptions, filled)


def option_faults(options: Mapping[str, Any]) -> list[str]:
    """Return what is wrong with each option, so that one error can name all of it."""
    faults = []
    for name, value in options.items():
        if unknown := faults_of(check_choice, "option", name, OPTIONS):
            faults += unknown
        elif value is not OPTIONS[name].default:
            faults += faults_of(OPTIONS[name].check, name, value)
    return faults


def faults_of(check: Callable[..., object], *arguments: object) -> list[str]:
    """Return the message of the ConfigError that a check raises, as a list of one or none."""
    try:
        check(*arguments)
    except ConfigError as error:
        return [str(error)]
    return []


def spell_out_options(function: Function) -> Function:
    """Replace ``**options`` by the options themselves in the signature and the docstring, for ``help()``."""
    signature = inspect.signature(function)
    *named, rest = signature.parameters.values()
    (table,) = get_args(rest.annotation)
    names = list(table.__annotations__)
    named += [
        inspect.Parameter(
            name, rest.KEYWORD_ONLY, default=OPTIONS[name].default, annotation=OPTION_TYPES[name]
        )
        for name in names
    ]
    vars(function)["__signature__"] = signature.replace(parameters=named)
    listing = textwrap.indent("\n".join(f"{name}: {OPTIONS[name].help}" for name in names), "    ")
    function.__doc__ = f"{inspect.cleandoc(function.__doc__ or '')}\n\nOptions:\n{listing}"
    return function


def kept_options(options: RunOptions, mask: Mask) -> dict[str, Any]:
    """Return the options that ``Settings`` has a field for, as a result keeps them."""
    # Its "workers" describes each process, and is not the option.
    names = [name for name in OPTIONS if name in fields_dict(Settings) and name != "workers"]
    given: dict[str, Any] = dict(options)
    return {name: given[name] for name in names} | {
        "warmup": options["warmup"] or 0,
        "objectives": tuple(str(as_objective(text)) for text in options["objectives"]),
        "prices": {name: float(price) for name, price in (options["prices"] or {}).items()},
        "tags": masked_values(as_tags(options["tags"] or {}), mask),
    }


def check_names(options: Iterable[str], allowed: Collection[str]) -> None:
    """Refuse a keyword that is not one of these options."""
    for name in options:
        check_choice("option", name, allowed)


def check_options(options: Mapping[str, Any], allowed: Collection[str] = OPTIONS) -> None:
    """Raise one ConfigError for everything that is wrong with a study's run options."""
    check_names(options, allowed)
    if faults := option_faults(with_defaults(options)):
        raise ConfigError("; ".join(faults))
