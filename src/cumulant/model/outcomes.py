"""What the words of a response say: which of two names the event, and how grades are ordered."""

from __future__ import annotations

import re
from collections.abc import Sequence

from cumulant.data.table import folded

# Each event, and the words that stand against it.
_PAIRS = {
    "yes y true t 1": "no n false f 0",
    "case cases": "control controls ctrl",
    "event": "censored none",
    "success successful": "failure fail failed unsuccessful",
    "pass passed": "fail failed",
    "positive pos +": "negative neg -",
    "present presence": "absent absence",
    "dead died deceased death": "alive living censored",
    "disease diseased ill sick affected": "healthy well control normal unaffected",
    "cancer tumor tumour": "healthy control normal",
    "treated treatment exposed": "control placebo untreated unexposed",
    "malignant": "benign",
    "abnormal": "normal",
    "ja oui si sí sim wahr vrai": "nein nee nej non no não falsch faux",
}
# The steps of common scales, from lowest to highest.
_SCALES = (
    "none verylow low|small|short medium|med|mid|middle|moderate|average high|large|long veryhigh",
    "none|absent minimal mild|minor|slight moderate severe|major|serious critical|fatal",
    "verypoor|verybad poor|bad fair|average good verygood excellent",
    "never rarely|seldom sometimes|occasionally often|frequently|usually always",
    "stronglydisagree disagree neutral agree stronglyagree",
    "verydissatisfied dissatisfied|unsatisfied neutral satisfied verysatisfied",
    "worse same|unchanged better|improved",
    "no|unlikely maybe|somewhatlikely yes|likely verylikely",
)
_DENIAL = r"(?:no|not|non|never|without|didnot)"


def names_event(word: object, other: object) -> bool:
    """Whether `word` is known to be the event beside `other`, in any letter case."""
    event, rest = _joined(word), _joined(other)
    if any(event in yes.split() and rest in no.split() for yes, no in _PAIRS.items()):
        return True
    stem = re.escape(event.removeprefix("with") or event)
    return re.fullmatch(f"{_DENIAL}{stem}|{stem}free", rest) is not None


def are_out_of_order(levels: Sequence[object]) -> bool:
    """Whether these neither rise nor fall, as the steps of a known scale or by leading numbers."""
    words = list(map(_joined, levels))
    numbers = (re.match(r"-?\d+(\.\d+)?", str(level)) for level in levels)
    readings = [[float(number[0]) for number in numbers if number]]
    for steps in map(str.split, _SCALES):
        places = {word: j for j, step in enumerate(steps) for word in step.split("|")}
        readings.append([places[word] for word in words if word in places])
    return any(sorted(own) not in (own, own[::-1]) for own in readings)


def _joined(text: object) -> str:
    return re.sub(r"(?<=\w)[-_ ]+", "", folded(str(text)))
