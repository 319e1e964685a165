"""Rectangles of pixels."""

Box = tuple[int, int, int, int]  # left, top, right, bottom


def sides(box: Box) -> tuple[int, int]:
    return max(box[2] - box[0], 0), max(box[3] - box[1], 0)


def area(box: Box) -> int:
    width, height = sides(box)
    return width * height


def overlap(a: Box, b: Box) -> Box:
    return max(a[0], b[0]), max(a[1], b[1]), min(a[2], b[2]), min(a[3], b[3])


def square_around(boxes: list[Box], size: tuple[int, int], margin: float) -> Box:
    """Within an image of this size, so it holds only part of boxes that reach too far."""
    lefts, tops, rights, bottoms = zip(*boxes, strict=True)
    spans = (min(lefts), max(rights)), (min(tops), max(bottoms))
    side = min(round(max(end - start for start, end in spans) * (1 + 2 * margin)), *size)
    left, top = (
        min(max((start + end - side) // 2, 0), limit - side)
        for (start, end), limit in zip(spans, size, strict=True)
    )
    return left, top, left + side, top + side
