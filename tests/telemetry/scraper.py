import json
import urllib.error
import urllib.request

from prometheus_client.parser import text_string_to_metric_families

from tests.servers.process import free_port


class Scraper:
    """Asks the monitor that is to listen on `port`."""

    def __init__(self):
        self.port = free_port()

    def get(self, path):
        opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        try:
            with opener.open(f"http://127.0.0.1:{self.port}{path}", timeout=30) as response:
                return response.status, response.read().decode()
        except urllib.error.HTTPError as error:
            with error:
                return error.code, error.read().decode()
        except OSError:
            return None, "{}"

    def json(self, path):
        return json.loads(self.get(path)[1])

    def samples(self):
        return [
            each
            for family in text_string_to_metric_families(self.get("/metrics")[1])
            for each in family.samples
        ]

    def value(self, name, **labels):
        return sum(
            it.value for it in self.samples() if it.name == name and labels.items() <= it.labels.items()
        )
