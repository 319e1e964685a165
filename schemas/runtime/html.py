"""Writes self-contained HTML pages.

Users' text is escaped, and the pages' content security policy lets them load and run nothing.
"""

import base64
from importlib.resources import files

from imagecodecs import jpeg_encode
from jinja2 import ChoiceLoader, Environment, PackageLoader, StrictUndefined

from schemas.io import storage
from schemas.io.images import Pixels
from schemas.io.outputs import check_replaceable


def check_page_path(url: str) -> None:
    """Raises UserError if the file at `url` is not one of our pages, which start like page.html."""
    layout = (files("schemas.runtime") / "templates/page.html").read_bytes()
    start = layout.partition(b"<title>")[0]
    check_replaceable(url, lambda url: storage.read_bytes(url, 0, len(start)) == start)


def write_page(url: str, package: str, template: str, **content: object) -> None:
    """Renders a Jinja template from the `templates` folder of `package`, and writes the page."""
    check_page_path(url)
    environment = Environment(
        loader=ChoiceLoader([PackageLoader(package), PackageLoader("schemas.runtime")]),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
    )
    storage.write_bytes(url, environment.get_template(template).render(content).encode())


def inline_image(pixels: Pixels) -> str:
    """Returns the image as a data URL, for the `src` of an `<img>`."""
    return "data:image/jpeg;base64," + base64.b64encode(jpeg_encode(pixels, level=85)).decode()
