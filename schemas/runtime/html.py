"""Self-contained HTML pages. Users' text is escaped, and a page may load and run nothing."""

import base64
from importlib.resources import files

from imagecodecs import jpeg8_encode
from jinja2 import ChoiceLoader, Environment, PackageLoader, StrictUndefined

from schemas.io import storage
from schemas.io.images import Pixels
from schemas.io.outputs import check_replaceable


def check_page_path(url: str) -> None:
    """Refuses a file that is not one of our pages. Each starts as page.html does."""
    layout = (files("schemas.runtime") / "templates/page.html").read_bytes()
    start = layout.partition(b"<title>")[0]
    check_replaceable(url, lambda url: storage.read_bytes(url, 0, len(start)) == start)


def write_page(url: str, package: str, template: str, **content: object) -> None:
    check_page_path(url)
    loader = ChoiceLoader([PackageLoader(package), PackageLoader("schemas.runtime")])
    environment = Environment(
        loader=loader, autoescape=True, undefined=StrictUndefined, trim_blocks=True
    )
    storage.write_bytes(url, environment.get_template(template).render(content).encode())


def inline_image(pixels: Pixels) -> str:
    return "data:image/jpeg;base64," + base64.b64encode(jpeg8_encode(pixels, 85)).decode()
