"""A stand-in for TGI, with the refusals that the real one makes. Its model writes one email address."""

from scripted import DONE, sse, stream, whole

PIECES = ["da", "vid", "@", "", "example", ".", "com"]
TEXT = "".join(PIECES)
TOKENS = [{"id": 10 + n, "text": text, "logprob": -0.5, "special": False} for n, text in enumerate(PIECES)]
TOKENS.append({"id": 2, "text": "</s>", "logprob": -0.25, "special": True})
PREFILL = [{"id": 1, "text": "<s>", "logprob": None}, {"id": 7, "text": "name", "logprob": -9.5}]
INFO = {"max_input_tokens": 100, "max_total_tokens": 120, "max_stop_sequences": 4, "max_best_of": 2}
HEADERS = {"x_prompt_tokens": 2, "x_queue_time": 12, "x_total_time": 340, "x_inference_time": 320}


def tgi(request, drift=0.0):
    """Answer a request, as a script for ``scripted.Server``. ``drift`` is added to each logprob."""
    if request.path == "/info":
        return whole(INFO)
    if request.path == "/metrics":
        return whole(b"tgi_queue_size 3\ntgi_batch_current_size 5\ntgi_batch_current_max_tokens 9\n")
    body = request.json
    if request.path == "/v1/chat/completions":
        return _chat(body)
    assert request.path in ("/", "/generate", "/generate_stream")
    streaming = request.path == "/generate_stream" or (request.path == "/" and body["stream"])
    parameters = body["parameters"]
    if refused := _refusal(parameters, streaming):
        error = {"error": f"Input validation error: {refused}", "error_type": "validation"}
        return stream(sse(error)) if streaming else whole(error, 422)

    tokens, text, reason = _generate(parameters.get("max_new_tokens"), parameters.get("stop"))
    tokens = [token | {"logprob": token["logprob"] + drift} for token in tokens]
    details = {"finish_reason": reason, "generated_tokens": len(tokens), "seed": None}
    if streaming:
        events = [
            {"index": index, "token": token, "generated_text": None, "details": None}
            for index, token in enumerate(tokens, 1)
        ]
        events[-1] |= {"generated_text": text, "details": details | {"input_length": 2}}
        return stream(*(sse(event).replace(b"data: ", b"data:") for event in events))
    prefill = PREFILL if parameters.get("decoder_input_details") else []
    reply = {"generated_text": text, "details": details | {"prefill": prefill, "tokens": tokens}}
    return whole([reply] if request.path == "/" else reply, **HEADERS)


def _refusal(parameters, streaming):
    refused = {
        "temperature": parameters.get("temperature") == 0,
        "top_p": parameters.get("top_p") in (0, 1),
        "decoder_input_details": streaming and parameters.get("decoder_input_details"),
        "best_of": (parameters.get("best_of") or 1) > 1 and (streaming or not parameters["do_sample"]),
    }
    return next(filter(refused.get, refused), None)


def _generate(limit, stops):
    text = ""
    for count, token in enumerate(TOKENS, 1):
        text += "" if token["special"] else token["text"]
        ends = {
            "length": count == limit,
            "eos_token": token["special"],
            "stop_sequence": text.endswith(tuple(stops or ())),
        }
        if reason := next(filter(ends.get, ends), None):
            return TOKENS[:count], text, reason


def _chat(body):
    if body.get("top_p") == 1:
        return whole({"error": "Input validation error: top_p", "error_type": "validation"}, 422)
    tokens, text, reason = _generate(body.get("max_tokens"), body.get("stop"))
    reason = "stop" if reason == "eos_token" else reason
    usage = {"prompt_tokens": 2, "completion_tokens": len(tokens), "total_tokens": 2 + len(tokens)}
    about = {"id": "", "created": 1, "model": "m", "system_fingerprint": "3.3.6-native"}

    def choice(key, content, tokens, reason):
        listed = [{"token": t["text"], "logprob": t["logprob"], "top_logprobs": []} for t in tokens]
        logprobs = {"content": listed} if body.get("logprobs") else None
        message = {"role": "assistant", "content": content}
        return [{"index": 0, key: message, "logprobs": logprobs, "finish_reason": reason}]

    if not body["stream"]:
        choices = choice("message", text, tokens, reason)
        return whole(about | {"object": "chat.completion", "choices": choices, "usage": usage}, **HEADERS)
    chunks = [
        {
            "choices": choice(
                "delta", "" if t["special"] else t["text"], [t], reason if t is tokens[-1] else None
            )
        }
        for t in tokens
    ]
    if body.get("stream_options", {}).get("include_usage"):
        chunks.append({"choices": [], "usage": usage})
    return stream(*(sse(about | {"object": "chat.completion.chunk"} | chunk) for chunk in chunks), DONE)
