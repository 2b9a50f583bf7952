"""ConverseStream's messages, for a scripted server. The tests have botocore read them."""

import json
import struct
import zlib


def message(headers, payload=b"", raw_headers=b""):
    for name, value in headers.items():
        raw_headers += (
            struct.pack(f">B{len(name)}sBH", len(name), name.encode(), 7, len(value)) + value.encode()
        )
    prelude = struct.pack(">II", 16 + len(raw_headers) + len(payload), len(raw_headers))
    start = prelude + struct.pack(">I", zlib.crc32(prelude)) + raw_headers + payload
    return start + struct.pack(">I", zlib.crc32(start))


def event(kind, **payload):
    headers = {":message-type": "event", ":event-type": kind, ":content-type": "application/json"}
    other_types = b"\x01t\x00" + b"\x01i\x04\0\0\0\x07" + b"\x01b\x06\0\x01\xff"
    return message(headers, json.dumps(payload | {"p": "abc"}).encode(), other_types)


def exception(kind, text):
    return message(
        {":message-type": "exception", ":exception-type": kind}, json.dumps({"message": text}).encode()
    )


def piece(index=0, **delta):
    return event("contentBlockDelta", contentBlockIndex=index, delta=delta)


def reply(*middle, reason="max_tokens", **usage):
    counts = {"inputTokens": 4, "outputTokens": len(middle), "totalTokens": 4 + len(middle), **usage}
    ending = event("metadata", usage=counts, metrics={"latencyMs": 250})
    return [event("messageStart", role="assistant"), *middle, event("messageStop", stopReason=reason), ending]


TOOL_CALL = [
    piece(reasoningContent={"text": "Hm"}),
    event("contentBlockStart", contentBlockIndex=1, start={"toolUse": {"toolUseId": "t1", "name": "look"}}),
    piece(1, toolUse={"input": '{"a":'}),
    piece(1, toolUse={"input": "1}"}),
]
