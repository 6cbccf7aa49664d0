"""Reads a worker's `--http` address, for the tests of metrics and of the web page."""

import json
from contextlib import closing
from http.client import HTTPConnection

from prometheus_client.parser import text_string_to_metric_families


class Http:
    def __init__(self, port):
        self.port, self.address = port, f"127.0.0.1:{port}"

    def get(self, path, method="GET", **headers):
        """The response, with its body as `.text`."""
        with closing(HTTPConnection("127.0.0.1", self.port, timeout=60)) as connection:
            connection.request(method, path, headers=headers)
            response = connection.getresponse()
            response.text = response.read().decode()
        return response

    def status(self, path):
        """None while nothing listens."""
        try:
            return self.get(path).status
        except ConnectionError:
            return None

    def json(self, path, **headers):
        return json.loads(self.get(path, **headers).text)

    def samples(self):
        return [s for family in text_string_to_metric_families(self.get("/metrics").text) for s in family.samples]

    def metric(self, name, **labels):
        """The sum of the series that have these labels."""
        wanted = "delay_plugin_" + name
        return sum(s.value for s in self.samples() if s.name == wanted and labels.items() <= s.labels.items())
