"""Bounding boxes, in pixels."""

from msgspec import Struct


class Box(Struct, frozen=True, array_like=True, gc=False):
    """A rectangle. As in Pillow, `right` and `bottom` are just outside it.

    Random draws hash the fields in this order, so reordering them would change the shards.
    """

    left: int
    top: int
    right: int
    bottom: int

    def __repr__(self) -> str:
        return f"({self.left}, {self.top}, {self.right}, {self.bottom})"

    @property
    def width(self) -> int:
        return self.right - self.left if self.right > self.left else 0

    @property
    def height(self) -> int:
        return self.bottom - self.top if self.bottom > self.top else 0

    @property
    def area(self) -> int:
        return self.width * self.height

    def intersection(self, other: "Box") -> "Box":
        """Returns the part that lies in both boxes. Its area is 0 if they are apart."""
        return Box(
            max(self.left, other.left),
            max(self.top, other.top),
            min(self.right, other.right),
            min(self.bottom, other.bottom),
        )


def square_around(a: Box, b: Box, image: Box, margin: float) -> Box:
    """Returns a square around two boxes, with `margin` times their extent added on each side.

    The square is shrunk and moved to fit into `image`, so it may hold only part of the boxes.
    """
    left, right = min(a.left, b.left), max(a.right, b.right)
    top, bottom = min(a.top, b.top), max(a.bottom, b.bottom)
    side = min(round(max(right - left, bottom - top) * (1 + 2 * margin)), image.width, image.height)
    x = min(max((left + right - side) // 2, 0), image.width - side)
    y = min(max((top + bottom - side) // 2, 0), image.height - side)
    return Box(x, y, x + side, y + side)
