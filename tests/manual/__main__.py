"""`python -m tests.manual` writes docs/commands.md from the commands themselves."""

from tests.manual.reference import PAGE, as_markdown

PAGE.write_text(as_markdown(), encoding="utf-8")
print(PAGE)
