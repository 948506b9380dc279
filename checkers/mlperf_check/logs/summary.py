"""mlperf_log_summary.txt: lines of `label : value`."""


def parse_summary(text: str) -> dict[str, tuple[str, int]]:
    """The first value of each label, with its line."""
    found: dict[str, tuple[str, int]] = {}
    for number, line in enumerate(text.split("\n"), start=1):
        label, colon, value = line.partition(":")
        if colon:
            found.setdefault(label.strip(), (value.strip(), number))
    return found
