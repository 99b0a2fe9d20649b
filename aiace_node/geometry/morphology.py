"""Growing and shrinking masks within their slices."""

from aiace_node.geometry.image import Mask


def dilate(mask: Mask, steps: int) -> Mask:
    """Within each slice, by a square. Shifts are many times quicker than scipy's general filter."""
    for _ in range(steps):
        wide = mask.copy()
        wide[..., 1:] |= mask[..., :-1]
        wide[..., :-1] |= mask[..., 1:]
        mask = wide.copy()
        mask[..., 1:, :] |= wide[..., :-1, :]
        mask[..., :-1, :] |= wide[..., 1:, :]
    return mask


def erode(mask: Mask, steps: int) -> Mask:
    """The image's border does not erode: what it cuts off goes on beyond it."""
    return ~dilate(~mask, steps)
