"""Makes all the rewrites of one image's captions."""

from collections.abc import Iterator, Sequence
from itertools import islice, permutations
from random import Random

from pipeline.captions.grammar import indefinite
from pipeline.captions.lexicon import Lexicon, split_words
from pipeline.captions.negatives import NegativeMaker
from pipeline.captions.parsing import NounPhrase, Sentence, other, parse, render
from pipeline.captions.positives import Rewriter
from schemas.rewrites import Caption, Negation, Rewrites

MAX_WORDS = 50  # a longer caption gets no rewrites: a change might lie beyond what CLIP reads
MAX_CAPTIONS = 20  # of one image that get rewrites
POSITIVES_PER_CAPTION = 3
NEGATIVES_PER_KIND = 2
# If only true texts were ever reworded, a model could tell them by their style.
REWORDED_NEGATIVES = 1 / 3
LISTS_PER_IMAGE = 2
MAX_LISTED_PHRASES = 8
ANCHORS_PER_IMAGE = 6

# In these, {a} is a noun with its article, and {noun} is one without.
AFFIRMATIONS = ("a photo of {a}.", "a picture of {a}", "there is {a}", "an image with {a} in it.")
ANCHOR_PROMPTS = ("a photo of {a}.", "a photo of {a}.", "a photo of the {noun}.", "{noun}")
DENIALS = (
    "not a photo of {a}.",
    "not a picture of {a}",
    "this is not {a}.",
    "a photo of no {noun}.",
    "a photo with no {noun} in it.",
    "a picture without {a}.",
    "there is no {noun}",
    "an image that does not show {a}.",
    "no {noun} can be seen.",
    "{a} is not in this picture.",
    "it isn't {a}",
    "a scene that lacks {a}",
)
ADDED_DENIALS = ("with no {noun}", "without {a}", "but there is no {noun}", "and not {a}")


def rewrite(captions: Sequence[str], lexicon: Lexicon, random: Random) -> Rewrites:
    """Returns the rewrites of one image. Every caption counts as evidence of what it shows."""
    sentences = [parse(caption, lexicon) for caption in captions]
    negatives, rewriter = NegativeMaker(sentences, lexicon, random), Rewriter(lexicon, random)
    true_texts = {tuple(split_words(caption)) for caption in captions}

    def new_texts(made: Iterator[Sentence]) -> tuple[str, ...]:
        texts = dict.fromkeys(map(render, made))
        return tuple(text for text in texts if tuple(split_words(text)) not in true_texts)

    def rewrite_one(text: str, sentence: Sentence) -> Caption:
        by_kind = {}
        for kind in negatives.kinds:
            made = list(kind(sentence))
            made = random.sample(made, min(NEGATIVES_PER_KIND, len(made)))
            by_kind[kind.__name__] = new_texts(
                rewriter.reword(s) if random.random() < REWORDED_NEGATIVES else s for s in made
            )
        positives = new_texts(rewriter.reword(sentence) for _ in range(POSITIVES_PER_CAPTION))
        return Caption(text, positives, {kind: texts for kind, texts in by_kind.items() if texts})

    results = []
    negations: list[Negation] = []
    for number, (text, sentence) in enumerate(zip(captions, sentences, strict=True)):
        if number < MAX_CAPTIONS and len(split_words(text)) <= MAX_WORDS:
            results.append(rewrite_one(text, sentence))
            negations += _negations(sentence, random.choice(sentences), negatives, random)
        else:
            results.append(Caption(text))
    lists = [s for s in _lists_of_two(sentences) if any(negatives.swap_attribute(s))]
    for sentence in random.sample(lists, min(LISTS_PER_IMAGE, len(lists))):
        results.append(rewrite_one(render(sentence), sentence))
    nouns = random.sample(lexicon.all_nouns, ANCHORS_PER_IMAGE)
    anchors = tuple(_fill(random.choice(ANCHOR_PROMPTS), noun) for noun in nouns)
    return Rewrites(tuple(results), tuple(negations), anchors)


def _lists_of_two(sentences: Sequence[Sentence]) -> Iterator[Sentence]:
    """Yields new captions such as "a red shirt and a brown dog", of phrases from any caption.

    Few captions give attributes to two things, and those are what teaches which belongs to which.
    """
    described = {
        chunk.words: chunk
        for sentence in sentences[:MAX_CAPTIONS]
        for chunk in sentence
        if isinstance(chunk, NounPhrase) and chunk.adjectives and chunk.head.category
    }
    for first, second in permutations(islice(described.values(), MAX_LISTED_PHRASES), 2):
        if not first.head.may_describe_the_same(second.head):
            yield [first, other("and"), second]


def _negations(
    sentence: Sentence, another: Sentence, negatives: NegativeMaker, random: Random
) -> Iterator[Negation]:
    """Yields pairs whose false text denies something that the sentence names.

    `another` caption of the image is given a denial too, if it does not name that thing itself.
    """
    shown = [
        chunk
        for chunk in sentence
        if isinstance(chunk, NounPhrase) and chunk.head.category and not chunk.is_plural
    ]
    if not shown:
        return
    phrase = random.choice([shown[0], random.choice(shown)])  # the subject is the most visible
    present, denial = " ".join(phrase.nouns), random.choice(DENIALS)
    if absent := negatives.absent_noun("a", "", plural=False):
        yield Negation(true=_fill(denial, absent), false=_fill(denial, present))
        caption, added = render(another).rstrip("."), random.choice(ADDED_DENIALS)
        if phrase.nouns[-1] not in caption.lower():
            yield Negation(*(f"{caption}, {_fill(added, noun)}." for noun in (absent, present)))
    if random.random() < 1 / 3:
        yield Negation(_fill(random.choice(AFFIRMATIONS), present), _fill(denial, present))


def _fill(template: str, noun: str) -> str:
    return template.format(a=indefinite(noun), noun=noun)
