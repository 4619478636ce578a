"""The tags that the policy writes in `qa`, and the task's own words."""

import re

REMINDER = "\n\nWrite <search> query </search> or <answer> answer </answer>.\n\n"
INFORMATION = ("\n\n<information>", "</information>\n\n")
BLANK = "[DELETE]"
OFFER = "Before you answer, you may have a draft verified: <check> draft </check>.\n"


def parse(text: str, verbs: tuple[str, ...]) -> tuple[str | None, str]:
    """The first complete pair of tags, and what it holds."""
    match = re.search(rf"<({'|'.join(verbs)})>(.*?)</\1>", text, re.DOTALL)
    return (match[1], match[2].strip()) if match else (None, "")


def without_headings(documents: str) -> str:
    """So that the answer "2" is not found in "Doc 2"."""
    return re.sub(r"^Doc \d+\(Title:", "", documents, flags=re.MULTILINE)


def feedback(right: bool, missing: int) -> str:
    """Says how far the search has come, and nothing of the answer."""
    verdict = "The draft is right." if right else "The draft is wrong."
    if missing and not right:
        verdict += f" Needed documents that are still to be found: {missing}."
    return f"\n\n<feedback>{verdict}</feedback>\n\n"


def advice(steps: list[tuple[str | None, str]]) -> str:
    actions = " ".join(f"<{verb}> {text} </{verb}>" for verb, text in steps if verb)
    return f"Hint: an attempt that succeeded wrote {actions}"
