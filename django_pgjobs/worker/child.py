"""A process that runs jobs."""

import gc
import threading

from django.db import connections

from django_pgjobs.signals import worker_started
from django_pgjobs.worker import logs, processes
from django_pgjobs.worker.board import Board, Phase
from django_pgjobs.worker.config import Config
from django_pgjobs.worker.dispatcher import Dispatcher


def main(config: Config, worker: int, process: int, board: Board) -> None:
    dispatcher = Dispatcher(config, worker, process, board)

    def stop() -> None:
        board.stop()
        dispatcher.alarm.ring()

    def dispatch() -> None:
        try:
            dispatcher.run()
        except BaseException:
            logs.die("The dispatcher failed")
        dispatcher.threads.stop()

    processes.handle_stop_signals(stop)
    processes.restore_signals_after_fork()
    worker_started.send_robust(None, config=config)
    connections.close_all()
    # What exists now lives for good, so collections need not visit it, nor copy its pages after a fork.
    gc.freeze()
    board.phase = Phase.WORKING
    if config.threads == 1:
        threading.Thread(target=dispatch, name="pgjobs-dispatcher", daemon=True).start()
        dispatcher.threads.serve(0)
    else:
        dispatcher.threads.start()
        dispatch()
