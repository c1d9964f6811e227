"""Scaling images to a size that model APIs accept."""

import io
from typing import Any

from toolscore import Image

from .errors import CallerError

MAX_SIDE_PIXELS = 1568  # model APIs scale anything larger down
MAX_IMAGE_BYTES = 700_000  # under 1 MB as base64
MAX_PIXELS = 100_000_000


def fit_image(data: bytes) -> tuple[Image, str]:
    """Return the image, scaled down if necessary, and a description of its size."""
    from PIL import Image as Pillow
    from PIL import ImageOps

    Pillow.MAX_IMAGE_PIXELS = None
    try:
        with Pillow.open(io.BytesIO(data)) as opened:
            size = f"{opened.width}x{opened.height}"
            if opened.width * opened.height > MAX_PIXELS:
                raise CallerError(f"The picture is {size}, too large to show. Make a smaller one.")
            fits = max(opened.size) <= MAX_SIDE_PIXELS and len(data) <= MAX_IMAGE_BYTES
            if fits and opened.format in ("PNG", "JPEG", "GIF", "WEBP"):
                opened.load()  # a model's API refuses the whole request over one broken picture
                return Image(data), size
            picture = ImageOps.exif_transpose(opened)
            picture = picture if picture.mode in ("RGB", "RGBA", "L") else picture.convert("RGBA")
    except (OSError, ValueError, SyntaxError) as error:
        raise CallerError(
            f"The picture is damaged, or of a kind that cannot be shown ({type(error).__name__})."
        ) from None
    picture.thumbnail((MAX_SIDE_PIXELS, MAX_SIDE_PIXELS))
    smaller = _encode(picture, "PNG")
    if len(smaller) > MAX_IMAGE_BYTES:
        white = Pillow.new("RGBA", picture.size, "white")
        picture = Pillow.alpha_composite(white, picture.convert("RGBA")).convert("RGB")
        smaller = _encode(picture, "JPEG", quality=80)
    while len(smaller) > MAX_IMAGE_BYTES:
        picture.thumbnail((picture.width * 3 // 4 or 1, picture.height * 3 // 4 or 1))
        smaller = _encode(picture, "JPEG", quality=80)
    return Image(smaller), f"{size}, shown at {picture.width}x{picture.height}"


def _encode(picture: Any, image_format: str, **options: int) -> bytes:
    buffer = io.BytesIO()
    picture.save(buffer, image_format, **options)
    return buffer.getvalue()
