"""What pynetdicom's associations need in order to be quick, and not to hang.

Everything that reaches below pynetdicom's public interface is in this file.
"""

import queue
import select
import socket
import ssl
import sys
from collections.abc import Callable
from typing import Any, NamedTuple

from pynetdicom.association import Association
from pynetdicom.dimse_primitives import C_STORE
from pynetdicom.pdu_primitives import P_DATA
from pynetdicom.transport import AssociationSocket

from aiace_node.dicom.encoding import encode
from aiace_node.intake.transfer import MAX_OBJECT_BYTES

_POLL_SECONDS = 0.001
_READ_BYTES = 1 << 20
_MAX_NEGOTIATION_BYTES = 1 << 20
_LAST_OF_A_COMMAND = b"\x03"


class Answer(NamedTuple):
    status: int
    comment: str = ""


class _Socket(AssociationSocket):
    is_over_the_limit = False

    def recv(self, nr_bytes: int) -> bytearray:
        """pynetdicom's own reads 4 kB at a time, and as much as a peer cares to send."""
        is_negotiating = self.assoc.dul.state_machine.current_state in ("Sta1", "Sta2", "Sta5")
        room = _MAX_NEGOTIATION_BYTES if is_negotiating else MAX_OBJECT_BYTES
        if (message := self.assoc.dimse.message) and message.data_set:
            room -= message.data_set.tell() + message.encoded_command_set.tell()
        self.is_over_the_limit |= nr_bytes > room
        if self.is_over_the_limit:
            raise ConnectionAbortedError
        data = bytearray()
        while self.socket and len(data) < nr_bytes:
            if sys.platform == "linux":
                # Many peers hold back the rest of a PDU until its start is acknowledged, which
                # Linux would put off for 40 ms. The option does not last, so it is set each time.
                self.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_QUICKACK, 1)
            if not (part := self.socket.recv(min(nr_bytes - len(data), _READ_BYTES))):
                break
            data += part
        return data

    @property
    def ready(self) -> bool:
        """Waits on the socket for as long as the reactor would otherwise have slept."""
        is_decrypted = isinstance(self.socket, ssl.SSLSocket) and self.socket.pending()
        if self.event_queue.empty() and not is_decrypted:
            sockets = [self.socket] if self.socket and self.socket.fileno() >= 0 else []
            select.select(sockets, [], [], _POLL_SECONDS)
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


def was_over_the_limit(association: Association) -> bool:
    """Whether a tuned association was cut off for the size of an object."""
    link = association.dul.socket
    return isinstance(link, _Socket) and link.is_over_the_limit


def answer_stores_at_once(
    association: Association, store: Callable[[C_STORE, str], Answer]
) -> None:
    """Call `store(request, transfer_syntax)` for its answer, in the thread that read the request.

    Passing each image to the association's thread and back costs two polls, which is longer than
    storing it takes. It would also abort on a vendor's private SOP class.
    """

    class Requests(queue.Queue[Any]):
        def put(self, item: Any, block: bool = True, timeout: float | None = None) -> None:
            context_id, message = item
            context = association._accepted_cx.get(context_id)
            if context and isinstance(message, C_STORE) and message.is_valid_request:
                answer = store(message, context.transfer_syntax[0])
                response = P_DATA()
                response.presentation_data_value_list.append(
                    (context_id, _LAST_OF_A_COMMAND + _store_response(message, answer))
                )
                association.dul.send_pdu(response)
            else:
                super().put(item, block, timeout)

    association.dimse.msg_queue = Requests()


def _store_response(request: C_STORE, answer: Answer) -> bytes:
    """pynetdicom's way, through a `Dataset`, would be a sixth of the time that an image takes."""
    words = {
        "CommandField": 0x8001,
        "MessageIDBeingRespondedTo": request.MessageID or 0,
        "CommandDataSetType": 0x0101,
        "Status": answer.status,
    }
    command: dict[str, str | bytes] = {k: v.to_bytes(2, "little") for k, v in words.items()}
    command["AffectedSOPClassUID"] = str(request.AffectedSOPClassUID).encode()
    command["AffectedSOPInstanceUID"] = str(request.AffectedSOPInstanceUID).encode()
    if answer.comment:
        command["ErrorComment"] = answer.comment
    body = encode(command, ["ascii"])
    return encode({"CommandGroupLength": len(body).to_bytes(4, "little")}, []) + body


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
