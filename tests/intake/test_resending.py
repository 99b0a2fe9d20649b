"""Any run of refusals, aborts and lost answers, against a sender that resends what failed."""

import random

from aiace_node.dicom.header import read_header
from aiace_node.intake.mending import unmended_fault
from aiace_node.store.tables import Arrival
from tests.synthetic import make_series, to_bytes


def transfer(rng, uids, stored, time):
    """What the node records of one try, and what the sender is left to send: None for all."""
    arrival = Arrival(first_at=time, last_at=time, image_uids=[], lost_uids=[], new_images=0)
    refusal_rate, unconfirmed = rng.choice([0, 0, 0.5]), list(uids)
    for uid in uids:
        if rng.random() < 0.1:
            arrival.fault = "aborted"
            break
        if rng.random() < refusal_rate:
            arrival.lost_uids.append(uid)
            continue
        arrival.image_uids.append(uid)
        arrival.new_images += uid not in stored
        stored.add(uid)
        if rng.random() < 0.1:
            arrival.fault = "crashed before the answer"
            break
        unconfirmed.remove(uid)
    if not arrival.fault and rng.random() < 0.3:
        arrival.fault, unconfirmed = "crashed before the release", None
    if arrival.fault and "crashed" in arrival.fault:
        arrival.lost_uids = []
    if arrival.lost_uids:
        arrival.fault = arrival.fault or "refused"
    return arrival, unconfirmed


def test_the_hold_lasts_while_an_image_is_missing_and_ends_when_the_sender_is_content():
    headers = [read_header(to_bytes(image)) for image in make_series(slices=6)]
    everything = [header.sop_instance_uid for header in headers]
    for seed in range(2000):
        rng, stored, arrivals, to_send = random.Random(seed), set(), [], everything
        while to_send:
            arrival, unconfirmed = transfer(rng, to_send, stored, len(arrivals))
            arrivals.append(arrival)
            to_send = everything if unconfirmed is None else unconfirmed
            fault = unmended_fault(arrivals, [h for h in headers if h.sop_instance_uid in stored])
            assert fault or len(stored) == len(everything), seed
        assert fault is None, seed
