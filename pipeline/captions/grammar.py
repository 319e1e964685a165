"""The English function words that captions use, and the spelling of inflected forms."""

import re

ARTICLES = {"a", "an", "the"}
DETERMINERS = ARTICLES | {
    "his",
    "her",
    "its",
    "their",
    "another",
    "some",
    "several",
    "many",
    "this",
    "these",
    "those",
    "each",
    "both",
    "other",
    "few",
    "no",
}
NUMBERS = ["one", "two", "three", "four", "five", "six", "seven", "eight", "nine", "ten"]
AUXILIARIES = {
    "is",
    "are",
    "was",
    "were",
    "be",
    "being",
    "been",
    "has",
    "have",
    "had",
    "does",
    "do",
    "can",
    "will",
}
OTHER_FUNCTION_WORDS = {
    "and",
    "or",
    "but",
    "while",
    "as",
    "that",
    "who",
    "which",
    "whose",
    "where",
    "when",
    "he",
    "she",
    "it",
    "they",
    "him",
    "them",
    "we",
    "you",
    "i",
    "there",
    "not",
    "very",
    "just",
    "also",
    "so",
    "too",
    "then",
    "all",
    "someone",
    "something",
    "one's",
    "himself",
    "herself",
    "itself",
    "themselves",
    "together",
    "away",
    "what",
    "if",
}

# Each preposition of place, with those that are false where it is true.
CONTRARY_PREPOSITIONS = {
    "on": ("under", "next to", "behind"),
    "on top of": ("under", "next to", "behind"),
    "atop": ("under", "next to"),
    "over": ("under",),
    "above": ("below", "under"),
    "under": ("above", "on top of"),
    "underneath": ("above", "on top of"),
    "below": ("above",),
    "in": ("outside", "far from"),
    "inside": ("outside",),
    "outside": ("inside",),
    "outside of": ("inside",),
    "into": ("out of", "away from"),
    "out of": ("into",),
    "onto": ("off",),
    "off": ("onto",),
    "off of": ("onto",),
    "up": ("down",),
    "down": ("up",),
    "in front of": ("behind", "on top of", "inside"),
    "behind": ("in front of",),
    "near": ("far from",),
    "next to": ("far from", "on top of", "under"),
    "beside": ("far from", "on top of", "under"),
    "by": ("far from",),
    "at": ("away from",),
    "toward": ("away from",),
    "towards": ("away from",),
    "away from": ("towards",),
    "through": ("away from",),
    "along": ("away from",),
    "across": ("away from",),
    "around": ("away from",),
    "against": ("away from",),
}
SIMILAR_PREPOSITIONS = {
    "near": ("close to", "in the vicinity of"),
    "next to": ("beside", "alongside", "adjacent to"),
    "beside": ("next to", "alongside", "adjacent to"),
    "on top of": ("atop", "on"),
    "under": ("beneath", "underneath", "below"),
    "underneath": ("beneath", "under"),
    "above": ("over",),
    "inside": ("within", "in"),
    "toward": ("in the direction of",),
    "towards": ("in the direction of",),
}
# "A in front of B" says the same as "B behind A".
CONVERSE_PREPOSITIONS = {
    "in front of": "behind",
    "behind": "in front of",
    "on top of": "beneath",
    "under": "above",
    "above": "below",
    "next to": "next to",
    "beside": "beside",
    "near": "near",
}
PREPOSITIONS = {
    *CONTRARY_PREPOSITIONS,
    *("of", "with", "without", "to", "for", "from", "during", "after", "before", "about", "like"),
    *("between", "among", "past", "out", "beneath", "alongside", "upon", "within", "amidst"),
}
FUNCTION_WORDS = {*DETERMINERS, *NUMBERS, *AUXILIARIES, *PREPOSITIONS, *OTHER_FUNCTION_WORDS}

_DOUBLES_ITS_END = re.compile(r"[^aeiou]*[aeiou][bdgmnpt]")  # as "run" and "stop" do


def indefinite(noun: str) -> str:
    return f"{'an' if re.match('[aeio]|u(?!ni|s)', noun) else 'a'} {noun}"


def with_ending(verb: str, ending: str) -> str:
    """Adds "ing" or "ed" to a regular verb's lemma."""
    if _DOUBLES_ITS_END.fullmatch(verb):
        return verb + verb[-1] + ending
    if ending == "ed":
        return re.sub("e$", "", re.sub("(?<=[^aeiou])y$", "i", verb)) + ending
    return re.sub("(?<=[^e])e$", "", re.sub("ie$", "y", verb)) + ending
