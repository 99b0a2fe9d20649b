"""What pynetdicom's associations need in order to be quick, and not to hang.

Everything that reaches below pynetdicom's public interface is in this file.
"""

import queue
import select
import socket
from collections.abc import Callable
from typing import Any

from pynetdicom.association import Association
from pynetdicom.dimse_primitives import C_STORE
from pynetdicom.transport import AssociationSocket

_POLL_SECONDS = 0.001
_READ_BYTES = 1 << 20


class _Socket(AssociationSocket):
    def recv(self, nr_bytes: int) -> bytearray:
        """pynetdicom's own reads 4 kB at a time."""
        data = bytearray()
        while self.socket and len(data) < nr_bytes:
            if not (part := self.socket.recv(min(nr_bytes - len(data), _READ_BYTES))):
                break
            data += part
        return data

    @property
    def ready(self) -> bool:
        """Waits on the socket for as long as the reactor would otherwise have slept."""
        if self.event_queue.empty():
            is_open = self.socket is not None and self.socket.fileno() >= 0
            select.select([self.socket] if is_open else [], [], [], _POLL_SECONDS)
        return super().ready


def tune(association: Association, stall_seconds: float) -> None:
    """For an association whose connection is open."""
    link = association.dul.socket
    assert link is not None and link.socket is not None
    link.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    # pynetdicom's timers do not run while it is inside a PDU.
    link.socket.settimeout(stall_seconds)
    link.__class__ = _Socket
    association.dul._run_loop_delay = 0


def answer_stores_at_once(association: Association, store: Callable[[C_STORE, str], Any]) -> None:
    """Call `store(request, transfer_syntax)` for its response, in the thread that read the request.

    Passing each image to the association's thread and back costs two polls, which is longer than
    storing it takes. It would also abort on a vendor's private SOP class.
    """

    class Requests(queue.Queue[Any]):
        def put(self, item: Any, block: bool = True, timeout: float | None = None) -> None:
            context_id, message = item
            context = association._accepted_cx.get(context_id)
            if context and isinstance(message, C_STORE) and message.is_valid_request:
                association.dimse.send_msg(store(message, context.transfer_syntax[0]), context_id)
            else:
                super().put(item, block, timeout)

    association.dimse.msg_queue = Requests()


def keep_responses(association: Association) -> None:
    """For a sender. The association's thread polls for requests, and now and then takes a response
    that `send_c_store` is about to wait for."""

    class Responses(queue.Queue[Any]):
        def get(self, block: bool = True, timeout: float | None = None) -> Any:
            if not block:
                raise queue.Empty
            return super().get(block, timeout)

    association.dimse.msg_queue = Responses()


def unfinished_object(association: Association) -> bytes | None:
    """What had arrived of a data set when the association ended, if one was on its way."""
    message = association.dimse.message
    return message.data_set.getvalue() if message and message.data_set else None
