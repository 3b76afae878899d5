"""Serve a teacher or a student until a signal stops it."""

import logging
from functools import partial

from tutelage_services.listener import listen
from tutelage_services.settings import EngineOptions, ServerOptions

log = logging.getLogger("tutelage")


def serve(model: str, engine: EngineOptions, options: ServerOptions) -> None:
    with listen(options) as listener:
        from tutelage_services.server import Server
        from tutelage_services.teachers.loading import load_teacher

        server = Server(partial(load_teacher, model, engine), options, listener)
        log.info("Listening at %s; loading %s.", server.url, model)
        server.serve_until_stopped()
