"""Whether a sender has made up for a transfer that broke."""

from collections.abc import Sequence

from aiace_node.dicom.header import ImageHeader
from aiace_node.dicom.series import loose_ends
from aiace_node.store.tables import Arrival


def unmended_fault(arrivals: Sequence[Arrival], images: Sequence[ImageHeader]) -> str | None:
    """The fault of a broken transfer that later, clean ones have not made up for.

    A transfer that merely ran beside the broken one proves nothing, and nor does one that repeats
    a few images.
    """
    image_uids = {image.sop_instance_uid for image in images}
    was_resumed = _were_sent_in_pieces(arrivals, image_uids)
    for broken in (arrival for arrival in arrivals if arrival.fault):
        after = [a for a in arrivals if a is not broken and a.first_at >= broken.last_at]
        later = [arrival for arrival in after if not arrival.fault]
        sent = {uid for arrival in later for uid in arrival.image_uids}
        new_images = sum(arrival.new_images for arrival in later)
        sent_all_again = sent.issuperset(image_uids) and len(sent) > new_images
        # Other images say nothing of those that were to follow where it broke off.
        # But whoever makes good the images that it lost is its own sender, and knows the rest.
        left_hanging = (
            len(broken.image_uids) > 1
            and not broken.lost_uids
            and broken.image_uids[-1] in loose_ends(images)
            and not any(broken.image_uids[-1] in arrival.image_uids for arrival in after)
        )
        carried_on = (new_images > 0 or (bool(sent) and was_resumed)) and not left_hanging
        carried_on |= bool(sent) and sent.issuperset(broken.image_uids)
        nothing_lost = all(uid in image_uids for uid in broken.lost_uids)
        if not (sent_all_again or (carried_on and nothing_lost)):
            return broken.fault
    return None


def _were_sent_in_pieces(arrivals: Sequence[Arrival], image_uids: set[str]) -> bool:
    """Whether the newest transfers went through all images once, and the last ended cleanly.

    That is a sender that resends only what was not confirmed, even if we had it already. The last
    image of a broken transfer may come twice, since its answer may have been lost.
    """
    newest_first = sorted(arrivals, key=lambda arrival: arrival.first_at, reverse=True)
    seen: set[str] = set()
    for arrival in newest_first:
        confirmed = arrival.image_uids[:-1] if arrival.fault else arrival.image_uids
        if seen.intersection(confirmed) or (arrival.fault and not seen):
            return False
        seen.update(arrival.image_uids)
        if seen >= image_uids:
            return True
    return False
