"""The colour of a class that was given none."""

import colorsys


def default_colour(class_id: int) -> str:
    """Return a class's default #rrggbb. Hues are a golden angle apart, so few look alike."""
    rgb = colorsys.hsv_to_rgb((0.58 + class_id * 0.381966) % 1, 0.7, 0.95 - 0.2 * (class_id % 3))
    return "#" + bytes(round(255 * channel) for channel in rgb).hex()
