"""`rowmill serve`, and scraping it."""

import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from http.client import HTTPConnection

from bench.stage import require

HOST = "127.0.0.1"


class Serve:
    def __init__(self, site):
        site.serve()
        self._metrics_port = site.metrics_port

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
