"""`rowmill serve`, and scraping it."""

import socket
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager, suppress
from http.client import HTTPConnection

from bench.stage import require, require_alive
from tests.harness import until
from tests.harness.sites import ROWMILL

HOST = "127.0.0.1"


class Serve:
    def __init__(self, site):
        with socket.create_server((HOST, 0)) as main, socket.create_server((HOST, 0)) as metrics:
            port, self._metrics_port = main.getsockname()[1], metrics.getsockname()[1]
        site.spawn(*ROWMILL, "serve", "--port", str(port), "--metrics-port", str(self._metrics_port))

        def answers():
            require_alive(site)
            with suppress(ConnectionError):
                return self.scrape()

        until(answers, 60, lambda: "`rowmill serve` does not answer")

    def scrape(self):
        with closing(HTTPConnection(HOST, self._metrics_port, timeout=30)) as connection:
            connection.request("GET", "/metrics")
            text = connection.getresponse().read().decode()
        require("\nrowmill_up 1" in text, "a scrape could not read the registry")
        return text

    @contextmanager
    def scraped_each_second(self):
        ended = threading.Event()

        def keep_scraping():
            while not ended.wait(1):
                self.scrape()

        with ThreadPoolExecutor(1) as pool:
            scraping = pool.submit(keep_scraping)
            try:
                yield
            finally:
                ended.set()
            scraping.result()
