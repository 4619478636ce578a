"""TASPO's analyser: rules from a group's successes, and then those for each episode."""

from typing import Any

import numpy as np

from credax.judges import Episodes, Form, Write, Writing, quote_episode

_MOST_RULES = 8
_DRAW = (
    "These attempts at one task succeeded. Draw short, general rules from what they "
    "did. Back each with the attempts that show it: quote an action word for word, "
    "and the observation just before or after it."
)
_MATCH = (
    f"For each attempt, choose up to {_MOST_RULES} of the rules that apply to it, or "
    "none. Tie each to a word-for-word quotation from that attempt's task or turns."
)


class Evidence(Form):
    attempt: int
    action: str
    observation: str


class Rule(Form):
    rule: str
    evidence: list[Evidence]


class Rules(Form):
    rules: list[Rule]


class Match(Form):
    attempt: int
    rule: int
    quotation: str


class Matches(Form):
    matches: list[Match]


def _guidance(write: Write, groups: Episodes, sound: np.ndarray) -> list[str]:
    """Writes each episode's advice, if any. `sound` marks successes' valid turns."""
    asked = np.flatnonzero(sound.any((1, 2))).tolist()
    shown = [[{"attempt": n} | x for n, x in enumerate(group)] for group in groups]
    won = ([x for x in shown[b] if sound[b, x["attempt"]].any()] for b in asked)
    drawn = write([f"{quote_episode(x)}\n\n{_DRAW}" for x in won], Rules)
    backed = {
        b: found
        for b, reply in zip(asked, drawn, strict=True)
        if reply and (found := _backed(reply, groups[b], sound[b]))
    }
    offers = (
        {"rules": dict(enumerate(rule for rule, _ in rules)), "attempts": shown[b]}
        for b, rules in backed.items()
    )
    chosen = write([f"{quote_episode(x)}\n\n{_MATCH}" for x in offers], Matches)
    texts = np.full(sound.shape[:2], "", object)
    for (b, rules), reply in zip(backed.items(), chosen, strict=True):
        for n, episode in enumerate(groups[b] if reply else ()):
            own = dict.fromkeys(
                rules[x.rule][0]
                for x in (reply.matches if reply else ())
                if x.attempt == n
                and 0 <= x.rule < len(rules)
                and rules[x.rule][1] - {n}
                and _quotes(x.quotation, *_observations(episode), *_actions(episode))
            )
            texts[b, n] = "\n".join(f"- {x}" for x in [*own][:_MOST_RULES])
    return [x and f"Guidance:\n{x}" for x in texts.ravel()]


def _backed(
    reply: Rules, group: list[dict[str, Any]], sound: np.ndarray
) -> list[tuple[str, set[int]]]:
    """The rules whose quotations are true, each with the successes that show it."""

    def holds(x: Evidence) -> bool:
        if not 0 <= x.attempt < len(group):
            return False
        seen, done = _observations(group[x.attempt]), _actions(group[x.attempt])
        return any(
            _quotes(x.action, done[t]) and _quotes(x.observation, *seen[t : t + 2])
            for t in np.flatnonzero(sound[x.attempt])
        )

    rules = ((x.rule, {y.attempt for y in x.evidence if holds(y)}) for x in reply.rules)
    return [(rule, backers) for rule, backers in rules if rule and backers]


def _observations(episode: dict[str, Any]) -> list[str]:
    return [episode["task"], *(turn["observation"] for turn in episode["turns"])]


def _actions(episode: dict[str, Any]) -> list[str]:
    return [turn["action"] for turn in episode["turns"]]


def _quotes(quotation: str, *texts: str) -> bool:
    words = " ".join(quotation.split())
    return bool(words) and any(words in " ".join(text.split()) for text in texts)


ANALYSER = Writing(question="TASPO's analyser", work=_guidance, width=2048)
