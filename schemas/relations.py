"""The relation phrases of the public data sets.

A relation is stored as a natural phrase that reads from the head to the tail. One phrase is one
class for the relation loss, whichever source it came from.
"""

# The two directions of an image-text pair. It is stored in the first, and trains in both.
IMAGE_OF = "image of"
CAPTION_OF = "caption of"

# ConceptNet's relations, merged into the 17 of KagNet and QA-GNN. Spaces separate their names.
_CONCEPTNET_GROUPS = {
    "is the opposite of": "Antonym DistinctFrom",
    "is located at": "AtLocation LocatedNear",
    "is capable of": "CapableOf",
    "causes": "Causes CausesDesire MotivatedByGoal",
    "is created by": "CreatedBy",
    "is a": "IsA InstanceOf DefinedAs",
    "desires": "Desires",
    "has the subevent": "HasSubevent HasFirstSubevent HasLastSubevent HasPrerequisite Entails "
    "MannerOf",
    "is part of": "PartOf HasA",
    "is used in the context of": "HasContext",
    "has the property": "HasProperty",
    "is made of": "MadeOf",
    "is not capable of": "NotCapableOf",
    "does not desire": "NotDesires",
    "can be": "ReceivesAction",
    "is related to": "RelatedTo SimilarTo Synonym",
    "is used for": "UsedFor",
}
CONCEPTNET = {  # the phrase for each relation's URI
    f"/r/{name}": phrase for phrase, names in _CONCEPTNET_GROUPS.items() for name in names.split()
}
# These point the other way than the rest of their group, so their head and tail are swapped.
CONCEPTNET_REVERSED = ("/r/HasA", "/r/MotivatedByGoal")

# The phrase for each of VisualSem's relations.
VISUALSEM = {
    "IsA": "is a",
    "HasA": "has the part or kind",  # VisualSem has both (dog, tail) and (dog, poodle) here
    "RelatedTo": "is related to",
    "UsedFor": "is used for",
    "UsedBy": "is used by",
    "SubjectOf": "is the subject of",
    "ReceivesAction": "can be",
    "MadeOf": "is made of",
    "HasProperty": "has the property",
    "GlossRelated": "is described with",
    "Synonym": "is a synonym of",
    "PartOf": "is part of",
    "AtLocation": "is located at",
}

# The 50 predicates of VG150 (Xu et al. 2017), which are phrases as they stand.
VISUAL_GENOME = (
    "above", "across", "against", "along", "and", "at", "attached to", "behind", "belonging to",
    "between", "carrying", "covered in", "covering", "eating", "flying in", "for", "from",
    "growing on", "hanging from", "has", "holding", "in", "in front of", "laying on", "looking at",
    "lying on", "made of", "mounted on", "near", "of", "on", "on back of", "over", "painted on",
    "parked on", "part of", "playing", "riding", "says", "sitting on", "standing on", "to", "under",
    "using", "walking in", "walking on", "watching", "wearing", "wears", "with",
)  # fmt: skip


def reversed_phrase(relation: str) -> str:
    """Returns the phrase for the same relation, read from the tail to the head."""
    return f"inverse of {relation}"
