"""Pictures of a size that a model takes."""

import io

from toolscore import Image

from .errors import CallerError

MAX_SIDE_PIXELS = 1568  # model APIs scale anything larger down
MAX_IMAGE_BYTES = 700_000  # under 1 MB as base64
MAX_PIXELS = 100_000_000


def fit_image(data: bytes) -> tuple[Image, str]:
    """The picture, and its size in words."""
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
    picture.save(smaller := io.BytesIO(), "PNG")
    if smaller.tell() > MAX_IMAGE_BYTES:
        picture = Pillow.alpha_composite(Pillow.new("RGBA", picture.size, "white"), picture.convert("RGBA")).convert(
            "RGB"
        )
        picture.save(smaller := io.BytesIO(), "JPEG", quality=80)
    while smaller.tell() > MAX_IMAGE_BYTES:
        picture.thumbnail((picture.width * 3 // 4 or 1, picture.height * 3 // 4 or 1))
        picture.save(smaller := io.BytesIO(), "JPEG", quality=80)
    return Image(smaller.getvalue()), f"{size}, shown at {picture.width}x{picture.height}"
