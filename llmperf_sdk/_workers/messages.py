"""The messages between the coordinator and a worker, apart from records."""

import msgspec
from msgspec import Struct

from llmperf_sdk._core.engine.messages import Batch, End
from llmperf_sdk._core.results.record import Settings

TIME, STOP = b"time", b"stop"
"""The coordinator's commands after the plan. It also sends the start time, as text, on the worker's clock."""


class Ready(Struct, tag=True):
    settings: Settings
    host: str


class Time(Struct, tag=True):
    monotonic: float
    wall: float


class Refused(Struct, tag=True):
    message: str
    bad_input: bool


Message = Ready | Time | Refused | Batch | End
encode = msgspec.msgpack.encode
decode = msgspec.msgpack.Decoder(Message).decode
