"""The web process."""

import gc
import socket
import sys
from pathlib import Path

import uvicorn

from aiace_node.editing.editor import Editor
from aiace_node.errors import InputError
from aiace_node.settings import Http
from aiace_node.store.edits import EditLog
from aiace_node.store.node import open_node
from aiace_node.web.app import create_app
from aiace_node.web.context import WebNode


def run(settings_path: Path) -> None:
    """Serves until SIGTERM or SIGINT."""
    node = open_node(settings_path)
    http = node.settings.http
    editor = Editor(node.models.get(http.editor_model))
    app = create_app(WebNode(node.store, node.settings, node.rules, editor, EditLog(node.store)))
    with _listen(http) as listener:
        config = uvicorn.Config(
            app,
            loop="uvloop",
            http="httptools",
            ws="none",
            log_config=None,
            # Searches put patients' names in the address.
            access_log=False,
            server_header=False,
            # People think between clicks, and a new connection would slow the next one.
            timeout_keep_alive=300,
            timeout_graceful_shutdown=2,
        )
        # A click gives up the interpreter at every array operation. While another request runs on
        # a thread, it would wait 5 ms to get it back each time.
        sys.setswitchinterval(0.0002)
        # A full collection would visit all that torch has imported, and stall one click in many.
        gc.collect()
        gc.freeze()
        uvicorn.Server(config).run([listener])


def _listen(http: Http) -> socket.socket:
    family = socket.AF_INET6 if ":" in http.host else socket.AF_INET
    try:
        return socket.create_server((http.host, http.port), family=family)
    except OSError as error:
        cause = error.strerror
        raise InputError(f"http.port: cannot listen on {http.host}:{http.port}: {cause}") from None
