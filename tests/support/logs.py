import json


def write_responses(path, datas, **more):
    """An accuracy log with one response a sample. `more` has functions of the bytes, by key."""
    entries = (
        {"seq_id": n, "qsl_idx": n, "data": data.hex().upper()}
        | {k: f(data) for k, f in more.items()}
        for n, data in enumerate(datas)
    )
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("[\n" + ",\n".join(map(json.dumps, entries)) + "\n]\n")
    return path
