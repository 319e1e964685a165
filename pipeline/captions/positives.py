"""Makes hard positives: texts that say what a caption says, in other words and another order.

Each rule yields the sentences that it can make of one. Most find their place with a pattern over
`parsing.shape`, in which each letter is one chunk.
"""

import re
from collections.abc import Iterator
from random import Random

from msgspec.structs import replace

from pipeline.captions import grammar
from pipeline.captions.lexicon import Lexicon
from pipeline.captions.parsing import Chunk, NounPhrase, Sentence, other, shape

SUBJECT = r"N(?:[PFA]N)*"  # such as "a man in a hat and a coat"
# Verbs whose next noun phrase is no object, so that they have no passive.
NO_PASSIVE = {"look", "appear", "seem", "stand", "sit", "go", "run", "walk", "get", "dress", "lay"}
# The prepositions that tell where something happens, by the category of the noun after them.
_NEAR = ("on", "near", "next", "beside", "under", "behind", "inside")
PLACE_WORDS = {"place": (*_NEAR, "in", "at"), "thing": _NEAR}
AT_REST = {"sit": ("seated",), "stand": (), "lie": ("resting",), "lay": ("resting",)}
PLACED = ("positioned", "situated", "located", "seen")  # as in "a cup is seen on a table"


class Rewriter:
    def __init__(self, lexicon: Lexicon, random: Random) -> None:
        self._lexicon = lexicon
        self._random = random

    def reword(self, sentence: Sentence) -> Sentence:
        """Changes the order once and the words up to three times, as far as the rules fit."""
        reorderings = [self.passive, self.place_first, self.swap_around_and, self.converse]
        reorderings += [self.description_last, self.swap_places]
        rewordings = [self.synonym, self.clause, self.continuous, self.full_sentence]
        rewordings += [self.verb_synonym, self.definite]
        for rules in (reorderings, rewordings, rewordings, rewordings):
            if results := [found for rule in rules if (found := list(rule(sentence)))]:
                sentence = self._random.choice(self._random.choice(results))
        return sentence

    def passive(self, s: Sentence) -> Iterator[Sentence]:
        """A dog catches a ball in a park: A ball is being caught by a dog in a park."""
        if match := re.fullmatch(rf"({SUBJECT})B?([GV])(N(?:[FA]N)*)((?:PN)*\.?)", shape(s)):
            subject, (verb,), target, rest = _groups(s, match)
            assert isinstance(verb, Chunk) and verb.verb
            if verb.verb.lemma not in NO_PASSIVE:
                being = self._random.choice(["being ", ""])
                words = other(f"{_be(target).text} {being}{verb.verb.participle} by")
                yield [*target, words, *subject, *rest]

    def place_first(self, s: Sentence) -> Iterator[Sentence]:
        """A dog runs on the beach: On the beach, a dog runs."""
        if match := re.fullmatch(r"(N.*[GV].*?)(PN(?:FN)?)(\.?)", shape(s)):
            main, place, end = _groups(s, match)
            category = place[1].head.category if isinstance(place[1], NounPhrase) else ""
            if place[0].words[0] in PLACE_WORDS.get(category, ()):
                yield [*place, other(","), *main, *end]

    def swap_places(self, s: Sentence) -> Iterator[Sentence]:
        """A dog runs on the sand near a pier: A dog runs near a pier on the sand."""
        if match := re.fullmatch(r"(N.*[GV])(PN)(PN)(\.?)", shape(s)):
            main, first, second, end = _groups(s, match)
            links = (" ".join(place[0].words) for place in (first, second))
            if all(link in grammar.CONTRARY_PREPOSITIONS for link in links):
                yield [*main, *second, *first, *end]

    def swap_around_and(self, s: Sentence) -> Iterator[Sentence]:
        """A man and a dog: A dog and a man."""
        for match in re.finditer(r"(?:^|(?<=[PGV]))NAN(?![FP])", shape(s)):
            n = match.start()
            is_clause = n and re.match("[BV]", shape(s)[n + 3 :])  # "... a ball and a boy runs"
            if not is_clause and s[n + 2].words[0] not in ("another", "his", "her", "its", "their"):
                yield [*s[:n], s[n + 2], s[n + 1], s[n], *s[n + 3 :]]

    def converse(self, s: Sentence) -> Iterator[Sentence]:
        """A man stands in front of a wall: A wall is behind a man who stands."""
        if match := re.fullmatch(rf"({SUBJECT})(B?[GV]?)(P)(N(?:FN)?)(\.?)", shape(s)):
            subject, action, (link,), landmark, end = _groups(s, match)
            if converse := grammar.CONVERSE_PREPOSITIONS.get(" ".join(link.words)):
                that = [other("that")] if re.search("[BV]", match[2]) else []
                yield [*landmark, _be(landmark), other(converse), *subject, *that, *action, *end]

    def description_last(self, s: Sentence) -> Iterator[Sentence]:
        """A man in a red hat rides a bike: A man riding a bike is wearing a red hat."""
        if match := re.fullmatch(r"(N)([PG])(N(?:AN)?)B?([GV])(N?(?:[PF]N)*)(\.?)", shape(s)):
            subject, (link,), described, (verb,), rest, end = _groups(s, match)
            assert isinstance(verb, Chunk) and verb.verb
            words = "wearing" if _is_clothing(described[0]) else " ".join(link.words)
            doing = other(grammar.with_ending(verb.verb.lemma, "ing"))
            be = _be(subject).text
            words = {"is with": "has", "are with": "have"}.get(f"{be} {words}", f"{be} {words}")
            yield [*subject, doing, *rest, other(words), *described, *end]

    def clause(self, s: Sentence) -> Iterator[Sentence]:
        """A red ball: A ball that is red."""
        for n, phrase in enumerate(s):
            if isinstance(phrase, NounPhrase) and phrase.adjectives and phrase.head.category:
                words = [word for word in phrase.adjectives if word != ","]
                if (len(words) == 1 or "and" in words) and shape(s)[n + 1 : n + 2] != "F":
                    wh_word = "who" if phrase.head.category == "person" else "which"
                    link = self._random.choice(["that", wh_word])
                    clause = other(f"{link} {_be([phrase]).text} {' '.join(words)}")
                    yield [*s[:n], phrase._replace(adjectives=()), clause, *s[n + 1 :]]

    def continuous(self, s: Sentence) -> Iterator[Sentence]:
        """A dog runs: A dog is running."""
        if match := re.fullmatch(rf"({SUBJECT})(V)([^V]*)", shape(s)):
            subject, (verb,), rest = _groups(s, match)
            assert isinstance(verb, Chunk) and verb.verb
            doing = Chunk("verb", grammar.with_ending(verb.verb.lemma, "ing"), verb.verb)
            yield [*subject, _be(subject), doing, *rest]

    def full_sentence(self, s: Sentence) -> Iterator[Sentence]:
        """A dog running: A dog is running. A cup on a table: A cup is placed on a table."""
        if match := re.fullmatch(rf"({SUBJECT})(G[^BVx]*)", shape(s)):
            subject, rest = _groups(s, match)
            yield [*subject, _be(subject), *rest]
            yield [other(f"there {_be(subject).text}"), *s]
        elif match := re.fullmatch(rf"({SUBJECT})(PN\.?)", shape(s)):
            subject, place = _groups(s, match)
            if " ".join(place[0].words) in grammar.CONTRARY_PREPOSITIONS:
                yield [*subject, _be(subject), other(self._random.choice(PLACED)), *place]

    def definite(self, s: Sentence) -> Iterator[Sentence]:
        """A dog is running: The dog is running."""
        for n, phrase in enumerate(s):
            if isinstance(phrase, NounPhrase) and phrase.determiners in (("a",), ("an",)):
                yield [*s[:n], phrase._replace(determiners=("the",)), *s[n + 1 :]]

    def verb_synonym(self, s: Sentence) -> Iterator[Sentence]:
        """A dog jumping: A dog leaping. A man sitting on a wall: A man seated on a wall."""
        for match in re.finditer("G(P?)", shape(s)):
            n, chunk = match.start(), s[match.start()]
            assert isinstance(chunk, Chunk) and chunk.verb
            texts = [grammar.with_ending(verb, "ing") for verb in chunk.verb.synonyms]
            if match[1] and chunk.verb.lemma in AT_REST:
                texts += [*PLACED, *AT_REST[chunk.verb.lemma]]
            if texts:
                yield [*s[:n], other(self._random.choice(texts)), *s[n + 1 :]]

    def synonym(self, s: Sentence) -> Iterator[Sentence]:
        """Replaces one noun, adjective or preposition."""
        for n, chunk in enumerate(s):
            options: list[NounPhrase | Chunk] = []
            if isinstance(chunk, NounPhrase):
                options = list(self._synonymous_phrases(chunk))
            elif chunk.text == "in" and n and n + 1 < len(s) and _is_clothing(s[n + 1]):
                options = [other("wearing"), other("dressed in")] if shape(s)[n - 1] == "N" else []
            elif chunk.kind == "preposition":
                texts = grammar.SIMILAR_PREPOSITIONS.get(chunk.text, ())
                options = [chunk._replace(text=text) for text in texts]
            if options:
                yield [*s[:n], self._random.choice(options), *s[n + 1 :]]

    def _synonymous_phrases(self, phrase: NounPhrase) -> Iterator[NounPhrase]:
        if len(phrase.nouns) == 1 and phrase.head.category:  # a part of a compound has none
            if not phrase.is_plural:
                for noun in phrase.head.synonyms:
                    yield phrase._replace(nouns=(noun,), head=replace(phrase.head, lemma=noun))
            elif phrase.nouns == ("people",):
                yield from (phrase._replace(nouns=(noun,)) for noun in ("individuals", "persons"))
        for n, word in enumerate(phrase.adjectives):
            reading = self._lexicon.reading(word, "adj")
            for synonym in reading.synonyms if reading and reading.lemma == word else ():
                adjectives = (*phrase.adjectives[:n], synonym, *phrase.adjectives[n + 1 :])
                yield phrase._replace(adjectives=adjectives)


def _groups(sentence: Sentence, match: re.Match[str]) -> list[Sentence]:
    """Returns the chunks of each group of a match in the sentence's shape."""
    return [sentence[slice(*match.span(n + 1))] for n in range(len(match.groups()))]


def _be(subject: Sentence) -> Chunk:
    first = subject[0]
    is_plural = isinstance(first, NounPhrase) and (first.is_plural or shape(subject)[1:2] == "A")
    return Chunk("auxiliary", "are" if is_plural else "is")


def _is_clothing(chunk: NounPhrase | Chunk) -> bool:
    return isinstance(chunk, NounPhrase) and chunk.head.category == "clothing"
