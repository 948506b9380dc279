"""Small runs that the real client and the stand-in both make, and what is compared of them."""

import json
from collections import Counter
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

from aiohttp import web

from mlperf_submit.drivers.endpoints import data, result
from mlperf_submit.drivers.endpoints.configuration import REPORT
from mlperf_submit.drivers.endpoints.execute import execute
from mlperf_submit.drivers.endpoints.spec import (
    Agentic,
    ApiType,
    ClientRun,
    Dataset,
    Load,
    Pattern,
    Phases,
    Scoring,
    Seeds,
    WarmUp,
)
from mlperf_submit.engines.base import Service
from mlperf_submit.engines.stand_in.__main__ import echoing
from mlperf_submit.engines.stand_in.app import StandIn
from mlperf_submit.errors import RunFailed
from mlperf_submit.progress import Step
from mlperf_submit.runs import Reference
from mlperf_submit.workloads.stand_ins import write_word_model
from tests.support.servers import serving

RECORDED = Path(__file__).with_name("recorded.json")
KEY_VARIABLE, KEY = "TEST_CLIENT_KEY", "k3y-$$-of-$HOME"

_TEXTS = [rf"So \boxed{{{n}}} is what we get from it all" for n in range(4)]
_CATEGORIES = ["Home > Mugs", "Home > Jars"]
_TEMPLATE = "{% for m in messages %}{{ m['content'] }} {% endfor %}"


def tokens(folder):
    encode = write_word_model(folder / "model", [*_TEXTS, *_CATEGORIES])
    (folder / "model/chat_template.jinja").write_text(_TEMPLATE)
    prompts = [json.dumps(encode(text)).encode() for text in _TEXTS]
    answers = [Reference(str(n % 3), "aime25") for n in range(4)]
    return ClientRun(
        name="A run for $5",
        tokenizer=folder / "model",
        api=ApiType.COMPLETIONS,
        generation={"max_new_tokens": 16, "temperature": 0},
        load=Load(Pattern.CONCURRENCY, concurrency=2),
        seeds=Seeds(10487924139932647040, 586478644936801402),
        performance=data.performance_data(folder / "timed", prompts),
        samples=8,
        accuracy=data.accuracy_data(folder / "scored", prompts * 2, answers * 2, "gpt-oss", folder),
        phases=Phases.BOTH,
        warm_up=WarmUp(4, salt=False),
        workers=1,
    )


def offline(folder):
    load, phases = Load(Pattern.MAX_THROUGHPUT), Phases.PERFORMANCE
    return replace(tokens(folder), load=load, phases=phases, streaming=False, warm_up=None)


def products(folder):
    text = {"type": "text", "text": f"A mug\n{json.dumps(_CATEGORIES)}"}
    photo = {"type": "image_url", "image_url": {"url": "data:image/PNG;base64,AAAA"}}
    messages = [
        {"role": "system", "content": "Sort it."},
        {"role": "user", "content": [text, photo]},
    ]
    prompts, answers = [json.dumps(messages).encode()] * 2, [Reference(_CATEGORIES[0])] * 2
    return replace(
        tokens(folder),
        api=ApiType.CHAT,
        generation={"max_new_tokens": 16},
        load=Load(Pattern.POISSON, qps=200),
        performance=data.performance_data(folder / "photos", prompts),
        accuracy=data.accuracy_data(folder / "sorted", prompts, answers, "categories", folder),
        warm_up=None,
    )


def agentic(folder):
    roles = ("user", "assistant") * 2
    rows = [
        {"conversation_id": talk, "turn": turn, "role": role, "content": _TEXTS[turn - 1]}
        | ({"system": "Help."} if turn == 1 else {})
        for talk in ("sim_1", "sim_2")
        for turn, role in enumerate(roles, start=1)
    ]
    rows = [r | {"intent_codes": ["I001"]} if r["role"] == "assistant" else r for r in rows]
    (path := folder / "talks.jsonl").write_text("".join(f"{json.dumps(r)}\n" for r in rows))
    return replace(
        products(folder),
        load=Load(Pattern.AGENTIC, concurrency=1),
        performance=Dataset("talks", path, Scoring("agentic_inference_inline"), Agentic(2)),
        samples=None,
        phases=Phases.PERFORMANCE,
    )


# Each with its server's fault. The last server refuses the key, and quotes it.
CASES = {
    "tokens": (tokens, None),
    "offline": (offline, None),
    "products": (products, None),
    "agentic": (agentic, None),
    "error in a stream": (tokens, "error"),
    "HTTP 500": (offline, "error"),
    "HTTP 401": (offline, "key"),
}


@contextmanager
def server(folder, fault, heard):
    @web.middleware
    async def note(request, handler):
        if request.method == "POST":
            heard.append((request.path, dict(request.headers), await request.json()))
            if fault == "key":
                raise web.HTTPUnauthorized(text=f"Bad key: {request.headers['Authorization']}")
        return await handler(request)

    behaviour = replace(echoing(folder / "model"), model="served")
    if fault == "error":
        behaviour = replace(behaviour, fault=fault, fault_after=7)
    app = StandIn(behaviour).application()
    app.middlewares.append(note)
    with serving(app) as url:
        yield Service((url,), "served", 4096, "", patience=600, api_key_env=KEY_VARIABLE)


def observe(name, client, folder):
    """Make a case's run, and give all about it that does not depend on time."""
    describe, fault = CASES[name]
    run, heard = describe(folder), []
    (own := folder / "run").mkdir()
    with server(folder, fault, heard) as service:
        try:
            made = execute(client, run, service, own, Step(name))
        except RunFailed as error:
            cause = error.message.partition("\n")[0]
            return {"failure": type(error).__name__, "cause": cause}
    bodies = Counter(json.dumps([path, body], sort_keys=True) for path, _, body in heard)
    sessions = Counter(headers.get("X-Session-ID") for _, headers, _ in heard)
    files = (name for name in (result.SUMMARY, result.SCORES) if (made.report / name).exists())
    is_agentic = run.load.pattern is Pattern.AGENTIC  # whose salts differ
    return {
        "requests": len(heard) if is_agentic else dict(sorted(bodies.items())),
        "sessions": sorted(sessions.values()),
        "keys": sorted({headers["Authorization"] == f"Bearer {KEY}" for _, headers, _ in heard}),
        "counts": [made.summary.issued, made.summary.completed, made.warm_up.completed],
        "tokens": made.summary.output_lengths.total,
        "scores": {n: [s.samples, None if is_agentic else s.score] for n, s in made.scores.items()},
        "fields": {name: fields(json.loads((own / REPORT / name).read_text())) for name in files},
    }


def fields(value, path=""):
    """The paths of a file's keys, with one percentile to stand for all."""
    if isinstance(value, list):
        return sorted({found for one in value for found in fields(one, path)})
    if not isinstance(value, dict):
        return [path]
    keys = ["90.0"] if path.endswith("percentiles") else value
    return sorted(found for key in keys for found in fields(value[key], f"{path}/{key}"))
