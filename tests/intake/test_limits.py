import socket
import struct

import pytest

from aiace_node.dicom import series
from aiace_node.intake import link, scp, transfer
from tests.node import associate, send
from tests.synthetic import make_series, phantom


def test_an_object_past_the_limit_is_cut_off_and_holds_its_series(stepped, monkeypatch):
    monkeypatch.setattr(stepped.listener.ae, "maximum_pdu_size", 1 << 16)
    for module in (link, scp):
        monkeypatch.setattr(module, "MAX_OBJECT_BYTES", 1 << 20)
    *images, large = make_series(slices=4)
    large.PixelData = phantom(1, 1024, 1024).tobytes()
    large.Rows = large.Columns = 1024
    before = stepped.spooled()
    assert send(stepped.port, [*images, large]) == [0, 0, 0, None]
    past = stepped.judge(large.SeriesInstanceUID)
    assert past.series.state == "held" and "over the limit of 1 MiB" in past.series.reason
    assert len(stepped.spooled() - before) == 3


def test_a_huge_pdu_is_refused_on_its_stated_length(stepped):
    with socket.create_connection(("127.0.0.1", stepped.port), timeout=30) as connection:
        connection.sendall(struct.pack(">BxI", 1, 2**20 + 1))
        assert connection.recv(1) == b""
    images = make_series(slices=3)
    with associate(stepped.port, images) as association:
        association.send_c_store(images[0])
        association.dul.socket.socket.sendall(struct.pack(">BxI", 4, 2**31))
        assert "512 MiB" in stepped.judge(images[0].SeriesInstanceUID).series.reason
        association.abort()


@pytest.mark.parametrize("together", [True, False], ids=["one association", "one each"])
def test_a_series_past_the_limit_takes_no_more_and_cannot_be_released(
    stepped, monkeypatch, together
):
    for module in (series, transfer):
        monkeypatch.setattr(module, "MAX_SLICES", 3)
    monkeypatch.setattr(transfer, "BATCH_OBJECTS", 2)
    images = make_series(slices=6)
    batches = [images] if together else [[image] for image in images]
    statuses = [status for batch in batches for status in send(stepped.port, batch)]
    assert statuses == [0, 0, 0, 0, 0xC000, 0xC000]
    held = stepped.judge(images[0].SeriesInstanceUID).series
    assert (held.state, held.releasable) == ("held", False) and "limit is 3" in held.reason
