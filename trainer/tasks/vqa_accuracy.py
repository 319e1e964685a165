"""VQA's official accuracy (Antol et al. 2015), as its evaluation tool of March 2021 computes it."""

import re
from collections.abc import Sequence
from functools import lru_cache

MARKS = ';/[]"{}()=+\\_-><@`,?!'
ARTICLES = ("a", "an", "the")
NUMBERS = {"none": "0"} | {
    word: str(value)
    for value, word in enumerate(
        ["zero", "one", "two", "three", "four", "five", "six", "seven", "eight", "nine", "ten"]
    )
}

# Each ending, and the words whose contraction with it the tool knows.
_CONTRACTED = {
    "n't": "ai are ca could did does do had has have is might must need ought sha should was were "
    "wo would",
    "n't've": "could had might should would",
    "'ve": "could might must not should they we what where who would you",
    "'d": "he how it someone something there they where who you",
    "'d've": "he it she somebody someone something there they we who y'all you",
    "'ll": "how it somebody someone something they what who why y'all you",
    "'re": "there they what why you",
    "'s": "he how somebody someone that there what when where who why",
    "": "ma'am o'clock 'ow's'at 'twas y'all",
}
_WORDS = [stem + ending for ending, stems in _CONTRACTED.items() for stem in stems.split()]
# The tool's table, which gives a contraction its one missing apostrophe back.
CONTRACTIONS = {
    word[: mark.start()] + word[mark.end() :]: word
    for word in _WORDS
    for mark in re.finditer("'", word)
} | {"somebody'd": "somebodyd"}  # the tool has this one the wrong way round


@lru_cache(maxsize=1 << 18)
def normalise(answer: str) -> str:
    """Normalises punctuation, number words, articles and contractions, with the tool's quirks."""
    text = answer
    has_thousands = re.search(r"\d,\d", answer)
    for mark in MARKS:
        beside_space = f"{mark} " in answer or f" {mark}" in answer
        text = text.replace(mark, "" if beside_space or has_thousands else " ")
    text = re.sub(r"\.(?!\d)", "", text, count=32)  # the tool passes re.UNICODE as the count
    words = (NUMBERS.get(word, word) for word in text.lower().split())
    return " ".join(CONTRACTIONS.get(word, word) for word in words if word not in ARTICLES)


def trim(answer: str) -> str:
    return answer.replace("\n", " ").replace("\t", " ").strip()


def accuracy(prediction: str, answers: Sequence[str]) -> float:
    """Returns min(1, matches / 3), averaged over leaving out each of the `answers` in turn."""
    prediction = trim(prediction)
    answers = [trim(answer) for answer in answers]
    if len(set(answers)) > 1:  # the tool compares exactly when all agree
        prediction = normalise(prediction)
        answers = [normalise(answer) for answer in answers]
    matches = answers.count(prediction)
    others = len(answers) - matches
    return (matches * min(3, matches - 1) + others * min(3, matches)) / (3 * len(answers))
