"""Makes hard negatives and hard positives of whole captions, for --wordnet.

    wordnet     reads WordNet's files
    lexicon     what WordNet and the captions themselves say about each word in use
    grammar     the English function words, which WordNet lacks, and inflection
    parsing     cuts a caption into noun phrases, verbs and prepositions
    negatives   changes one of those so that the caption becomes false
    positives   says the same in other words and another order
    rewriting   puts these together for one image

It works on plain English captions. A rule that does not fit a caption makes nothing of it.
"""
