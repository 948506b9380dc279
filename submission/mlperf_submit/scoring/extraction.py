"""Finds the answer in a reasoning model's text, with every quirk of the official graders.

So `Answer: 204.` gives nothing, and a reply that opens with "A catalyst" gives A.
"""

import re

_FINAL_CHANNEL = re.compile(r"(?s)<\|channel\|>final[^<]*<\|message\|>(.*?)(?=<\|return\|>|$)")
_PYTHON_FENCE = re.compile(r"(?s)```python(.*?)```")
_ANY_FENCE = re.compile(r"(?s)```(.*?)```")


def integer(text: str) -> int | None:
    boxed = re.findall(r"\\boxed\{\s*(\d+)\s*\}", text)
    found = boxed or re.findall(r"(?i)answer:\s*(\d+)\b(?!\.)", text)
    digits = found[-1].lstrip("0") if found else None
    return None if digits is None or len(digits) > 3 else int(digits or 0)


def boxed(text: str) -> str | None:
    r"""What the last \boxed{} holds."""
    _, opening, rest = text.rpartition(r"\boxed{")
    depth = 1
    for brace in re.finditer("[{}]", rest if opening else ""):
        depth += 1 if brace[0] == "{" else -1
        if not depth:
            return rest[: brace.start()].strip()
    return None


def stated_choice(text: str, last: str = "D") -> str | None:
    """deepseek-r1's way: the last letter that is called the answer. Among ten, else any letter."""
    text = _unescaped(_unlisted(text.strip()))
    found = _last_stated(text, last) or (re.findall(r"(?i)\b[A-J]\b", text) if last == "J" else [])
    return found[-1].upper() if found else None


def final_choice(text: str) -> str | None:
    """gpt-oss's way: from the final channel first."""
    final = _unescaped(_unlisted(re.sub(r"\*\*([^*]+)\*\*", r"\1", _final(text)))).strip()
    opening = re.match(r"(?i)[^a-z]*([A-D])(?![a-z])", final)
    if found := opening or re.search(r"(?i)\banswer\s*[:.]?\s*([A-D])\b", final):
        return found[1].upper()
    stated = _last_stated(_unescaped(text.strip()), "D")
    return stated[-1].upper() if stated else None


def first_program(text: str) -> str | None:
    return found[1].strip() if (found := _PYTHON_FENCE.search(text)) else None


def final_program(text: str) -> str | None:
    for part in (_final(text), text):
        if found := _PYTHON_FENCE.findall(part):
            return str(found[-1].strip())
        if found := _ANY_FENCE.findall(part):
            return re.sub(r"(?i)^py(thon)?\s*\n", "", found[-1].strip())
    return None


def _final(text: str) -> str:
    return (found[1] if (found := _FINAL_CHANNEL.search(text.strip())) else text).strip()


def _last_stated(text: str, last: str) -> list[str]:
    label = r"\b(?:final\s*)?answer\b\s*[:=]?\s*"
    return re.findall(rf"(?i){label}\(?\s*([A-{last}])\s*\)?(?:\s*$|[^a-z])", text)


def _unlisted(text: str) -> str:
    """For a reply that is a Python list of one string."""
    return text[2:-2].strip() if text[:2] in ("['", '["') and text[-2:] in ("']", '"]') else text


def _unescaped(text: str) -> str:
    return text.replace(r"\n", "\n").replace(r"\'", "'")
