"""What the coordinator and a worker say to each other, apart from records."""

import msgspec
from msgspec import Struct

from llmperf_sdk._engine.messages import Batch, End
from llmperf_sdk._results.record import Settings

TIME, STOP = b"time", b"stop"
"""After the plan, the coordinator sends these, and once the start: a time on the worker's clock, as text."""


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
