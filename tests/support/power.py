"""Adds a model-written power measurement to a generated result."""

import hashlib
import json
from datetime import UTC, datetime

from mlperf_check.rules.power import FIELDS

START = datetime(2025, 7, 25, 15, tzinfo=UTC).timestamp()
SOURCES = {"client.py": "0" * 40}
SOURCES_DIGEST = hashlib.sha256(json.dumps(SOURCES).encode()).hexdigest()
GO = "Starting untimed measurement, maximum 500000 samples at 1000ms with 0 rampup samples"
PTD_LOG = """\
07-25-2025 13:58:00.000: Uncertainty checking for YokogawaWT310 is activated
07-25-2025 13:59:00.000: Go with mark 'session_ranging'
07-25-2025 14:00:10.000: ERROR: Can't evaluate uncertainty of this sample!
07-25-2025 14:41:00.000: Completed test
07-25-2025 15:41:00.000: Completed test
"""


def samples(hour, watts):
    """Two of the three lie within LoadGen's window."""
    readings = (("00:00.400", 9999), ("10:00.000", watts - 1), ("20:00.000", watts + 1))
    return "".join(
        f"Time,07-25-2025 {hour}:{time},Watts,{value},Volts,230,Amps,1,PF,0.9\n"
        for time, value in readings
    )


def add_power(maker, place):
    for name in ("mlperf_log_detail.txt", "mlperf_log_summary.txt"):
        text = (maker.root / place.performance / name).read_text()
        maker.write(f"{place.ranging}/{name}", text.replace("2025 15:", "2025 14:"))
    maker.write(f"{place.ranging}/spl.txt", samples(14, 510))
    maker.write(f"{place.performance}/spl.txt", samples(15, 500))
    for name, text in {"client.log": "a", "server.log": "b", "ptd_logs.txt": PTD_LOG}.items():
        maker.write(f"{place.power}/{name}", text)

    ranges = [("SR,V,Auto", "Range V changed"), ("SR,A,Auto", "Range A changed")]
    phase = [*ranges, ("Go,1000,0,mark", GO), ("Stop", "Stopping untimed measurement")]
    identity = ("Identify", "YokogawaWT310,1000,version=1.11.1-abc")
    said = [
        ("Hello", "Hello"),
        identity,
        ("RR", "Ranges,1,2,1,300"),
        *phase,
        *phase,
        *ranges,
        ranges[1],
    ]
    session = dict.fromkeys(("version", "timezone", "modules"), "0") | {
        "sources": SOURCES,
        "messages": [{"cmd": "mlcommons/power client v3", "reply": "mlcommons/power server v3"}],
        "uuid": {"client": "1" * 32, "server": "2" * 32},
        "session_name": "session",
        "phases": {
            name: [[start + offset, 0] for offset in (-90, -60, 2460, 2500)]
            for name, start in (("ranging", START - 3600), ("testing", START))
        },
    }
    meter = {
        "ptd_messages": [{"cmd": c, "reply": r} for c, r in said],
        "ptd_config": [{"device_type": 49}],
    }
    maker.write(f"{place.power}/client.json", session)
    maker.write(f"{place.power}/server.json", session | meter)
    seal(maker, place)

    for name in ("analyzer_table.md", "power_settings.md"):
        maker.write(f"{place.config}/{name}", "A table.")
    for field in FIELDS:
        maker.set(maker.system_json, field, "1")
    supplies = "".join(f"    - {{PowerCapacityWatts: {watts}}}\n" for watts in (800, 1600, 1200))
    nameplate = f"Node:\n  Min PSUs Needed: 2\n  PSUs:\n{supplies}"
    maker.write(maker.submitter.nameplate(maker.system), nameplate)


def seal(maker, place):
    """Record the logs' checksums as they are now."""
    folder = maker.root / place.path / "performance"
    files = (path for path in folder.glob("*/*") if path.suffix != ".json")
    sums = {str(p.relative_to(folder)): hashlib.sha1(p.read_bytes()).hexdigest() for p in files}
    for name in ("client.json", "server.json"):
        maker.set(f"{place.power}/{name}", "results", sums)
