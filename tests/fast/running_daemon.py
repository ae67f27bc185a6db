"""The daemon in a thread, followed through what it tells systemd."""

import queue
import threading

from hosttune.daemon import loop as daemon


class RunningDaemon:
    def __init__(self, box, machine):
        self.log, self.notices = [], queue.Queue()
        self.daemon = daemon.Daemon(
            machine, str(box.config_path), lambda *line: self.log.append(line), self.notices.put
        )
        self.thread = threading.Thread(target=self.daemon.run, daemon=True)
        self.thread.start()
        self.expect("READY=1")

    def expect(self, start):
        while not self.notices.get(timeout=30).startswith(start):
            pass

    def reload(self):
        self.daemon.inbox.put(daemon.Signal.RELOAD)
        self.expect("RELOADING=1\nMONOTONIC_USEC=")
        self.expect("READY=1")

    def stop(self):
        self.daemon.inbox.put(daemon.Signal.STOP)
        self.thread.join(30)
        assert not self.thread.is_alive()
