"""SugarCrepe++: a caption and its paraphrase must both beat a hard negative. For evaluation only.

Training on hard negatives alone can raise SugarCrepe's score and lower this one, by teaching that
any unusual wording is false.
"""

from collections.abc import Iterable

from msgspec import Raw

from schemas.io.files import File
from trainer.tasks.sugarcrepe import CaptionPair, SugarCrepe


class ParaphrasedPair(CaptionPair):
    caption2: str

    @property
    def texts(self) -> tuple[str, ...]:
        return self.caption, self.caption2, self.negative_caption


class SugarCrepePlusPlus(SugarCrepe):
    name = "sugarcrepe_pp"
    file_stems = ("replace_att", "replace_obj", "replace_rel", "swap_att", "swap_obj")
    item_type = ParaphrasedPair
    true_texts = ("captions", "paraphrases")

    def raw_items(self, file: File) -> Iterable[tuple[object, Raw]]:
        return enumerate(file.read_json(list[Raw]), 1)


TASK = SugarCrepePlusPlus
