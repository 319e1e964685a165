"""Hard negatives and hard positives of captions, made with the real WordNet."""

import json
import os
from itertools import product
from random import Random

import pytest
from hypothesis import given
from hypothesis import strategies as st

from pipeline import build
from pipeline.captions.lexicon import build_lexicon, split_words
from pipeline.captions.negatives import NegativeMaker
from pipeline.captions.parsing import parse, render
from pipeline.captions.positives import Rewriter
from pipeline.captions.rewriting import rewrite
from pipeline.captions.wordnet import WordNet
from schemas.io.folders import Folder
from tests.support.helpers import contents, photos, python, records, refusal, write
from tests.support.own_graphs import saved

# Each synthetic image has one caption, so that few words are each other's companions.
CAPTIONS = [
    f"A {who} is {doing} a {colour} {thing} {where}."
    for who, doing, colour, thing, where in product(
        ["man", "woman", "dog", "puppy", "cat"],
        ["holding", "throwing", "watching"],
        ["red", "blue", "small", "large"],
        ["ball", "kite", "hat"],
        ["on the beach", "in a park"],
    )
]


@pytest.fixture(scope="module")
def database(wordnet):
    return WordNet(Folder(str(wordnet)))


@pytest.fixture(scope="module")
def lexicon(database):
    more = "Two tennis players run. A boy rides a horse in front of a big sofa, a couch or a wall."
    rare = "A girl in a shirt sitting and wearing shoes, with balls, runs near water."
    return build_lexicon(database, [[text] for text in [*CAPTIONS, more, rare]])


@pytest.mark.parametrize(
    ("word", "pos", "lemma"),
    [
        ("children", "noun", "child"),
        ("benches", "noun", "bench"),
        ("ridden", "verb", "ride"),
        ("running", "verb", "run"),
        ("older", "adj", "old"),
        ("quickly", "noun", None),
    ],
)
def test_a_words_lemma(database, word, pos, lemma):
    assert database.lemma(word, pos) == lemma


def test_the_lexicon_has_wordnets_synonyms_contraries_and_kinds(lexicon):
    large, sofa = lexicon.reading("large", "adj"), lexicon.reading("sofa", "noun")
    assert (large.synonyms, large.antonyms, sofa.synonyms) == (("big",), ("small",), ("couch",))
    dog, puppy, cat = (lexicon.reading(word, "noun") for word in ("dog", "puppy", "cat"))
    assert puppy.may_describe_the_same(dog) and not cat.may_describe_the_same(dog)
    participles = [lexicon.reading(verb, "verb").participle for verb in ("rides", "watching")]
    assert participles == ["ridden", "watched"]


@pytest.mark.parametrize(
    "chunks",
    [
        "a large dog|runs|on|the beach|.",
        "two tennis players|run|in front of|a red and blue wall",
        "a girl|in|a shirt|sitting|with|two tennis balls",
    ],
)
def test_a_caption_is_cut_into_its_phrases(lexicon, chunks):
    sentence = parse(chunks.replace("|", " "), lexicon)
    assert "|".join(" ".join(chunk.words) for chunk in sentence) == chunks


@pytest.mark.parametrize(
    ("rule", "caption", "expected"),
    [
        ("passive", "A boy rides a horse.", "A horse is ridden by a boy."),
        ("place_first", "A dog runs on the beach.", "On the beach, a dog runs."),
        ("swap_around_and", "A man and a dog run.", "A dog and a man run."),
        ("converse", "A dog in front of a wall", "A wall is behind a dog"),
        (
            "description_last",
            "A boy in a hat rides a horse",
            "A boy riding a horse is wearing a hat",
        ),
        ("continuous", "Two tennis players run.", "Two tennis players are running."),
        ("synonym", "A sofa", "A couch"),
        ("clause", "A red ball", "A ball that is red"),
    ],
)
def test_each_rewording(lexicon, rule, caption, expected):
    rules = (getattr(Rewriter(lexicon, Random(seed)), rule) for seed in range(8))
    assert expected in {render(made) for rule in rules for made in rule(parse(caption, lexicon))}


def negatives(lexicon, kind, *captions):
    """Returns all that several seeds make of the first caption."""
    sentences = [parse(caption, lexicon) for caption in captions]
    makers = (NegativeMaker(sentences, lexicon, Random(seed)) for seed in range(30))
    return {render(made) for maker in makers for made in getattr(maker, kind)(sentences[0])}


def test_what_another_caption_says_is_never_made_a_negative(lexicon):
    replaced = negatives(lexicon, "replace_attribute", "A red ball")
    assert replaced == {"A blue ball"}
    assert not negatives(lexicon, "replace_attribute", "A red ball", "A navy ball")
    assert not negatives(lexicon, "replace_attribute", "A red ball", "The ball is red and blue")
    assert "A man is running" in negatives(lexicon, "replace_object", "A woman is running")
    assert not negatives(lexicon, "replace_object", "A woman is running", "A man, a dog, a cat") & {
        f"A {who} is running" for who in ("man", "dog", "puppy", "cat")
    }


def test_only_a_swap_that_changes_the_meaning_is_made(lexicon):
    swapped = negatives(lexicon, "swap_object", "A man is watching a dog")
    assert swapped == {"A dog is watching a man"}
    assert not negatives(lexicon, "swap_object", "A man and a dog")
    swapped = negatives(lexicon, "swap_attribute", "A red ball and a blue hat")
    assert swapped == {"A blue ball and a red hat"}
    assert not negatives(lexicon, "swap_attribute", "A red ball and a red hat")


WORDS = sorted({word for text in CAPTIONS for word in split_words(text)} | {"and", ",", "of", "'s"})
TEXTS = st.lists(st.sampled_from(WORDS) | st.text(max_size=3), min_size=1, max_size=12).map(
    " ".join
)


@given(st.lists(TEXTS | st.sampled_from(CAPTIONS), min_size=1, max_size=4), st.integers())
def test_any_texts_are_kept_and_no_rewrite_equals_one_of_them(lexicon, captions, seed):
    rewrites = rewrite(captions, lexicon, Random(seed))
    assert [caption.text for caption in rewrites.captions[: len(captions)]] == captions
    true_texts = list(map(split_words, captions))
    for caption in rewrites.captions:
        made = [text for texts in caption.hard_negatives.values() for text in texts]
        assert not any(split_words(text) in true_texts for text in [*made, *caption.hard_positives])
    assert all(pair.true != pair.false for pair in rewrites.negations)


@pytest.mark.slow
def test_a_build_stores_the_same_rewrites_in_every_process(wordnet, tmp_path):
    photos(tmp_path, *(f"{n}.png" for n in range(40)))
    rows = [(f"{n}.png", text) for n, text in enumerate(CAPTIONS[::9])]
    flags = f"--pairs={write(tmp_path / 'c.csv', saved([('image', 'text'), *rows]))}"
    for seed in "12":
        command = "-m", "pipeline.build", flags, f"--wordnet={wordnet}"
        python(
            *command, f"--output={tmp_path}/out/{seed}", env=os.environ | {"PYTHONHASHSEED": seed}
        )
    assert contents(tmp_path / "out/1", "pairs/*") == contents(tmp_path / "out/2", "pairs/*")
    for record in records(tmp_path / "out/1", "pairs/*.tar"):
        caption = json.loads(record["members"]["rewrites.json"])["captions"][0]
        assert [caption["text"]] == record["tail"]["texts"]
        assert caption["hard_positives"] and caption["hard_negatives"]
    shown = json.loads(
        python("-m", "pipeline.shards", "show", tmp_path / "out/1", record["key"]).stdout
    )
    assert shown["rewrites"]["captions"][0] == caption


def test_a_folder_that_is_not_wordnet_is_refused(tmp_path):
    table = write(photos(tmp_path / "in", "a.png") / "c.csv", "image,text\na.png,a dog\n")
    flags = [f"--pairs={table}", f"--wordnet={table.parent}", f"--output={tmp_path}/out"]
    assert "holds no data.noun" in refusal(build.main, flags)
