"""The `report` command, whose page is checked in a browser."""

from pipeline.shards.__main__ import main
from tests.support.helpers import build, records, write


def test_the_report_draws_records_and_keeps_text_as_text(loose, tmp_path, browse):
    markup = "<script>alert(1)</script><img src=x> &amp;"
    for caption in loose.glob("cc3m/*/*.txt"):
        write(caption, markup)
    write(min(loose.glob("cc3m/*/*.jpg")), "")
    shards = build(loose, tmp_path / "shards")
    main(["report", str(shards), f"--output={tmp_path}/report.html"])
    page = browse(tmp_path / "report.html")
    assert page.locator("script").count() == 0
    assert page.locator("#cc3m .triplet", has_text=markup).count() == 12
    stored = {record["key"]: record for record in records(shards, "visual_genome/triplets-*")}
    for triplet in page.locator("#visual_genome .triplet").all():
        assert triplet.inner_text().split()[0] == stored[triplet.get_attribute("title")]["relation"]
        assert triplet.locator("img").count() == 2
    for drawing in page.locator("svg").all():
        boxes = {tuple(node.bounding_box().values()) for node in drawing.locator(".node").all()}
        assert len(boxes) == drawing.locator("line").count() + 1
    assert page.locator("svg").count() == 12 and page.locator(".distribution .bar").count() > 10
    assert "image_empty" in page.locator("#rejects").inner_text()
