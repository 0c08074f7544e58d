"""The service behind openapi.yaml. Run it with `python examples/ferries/service.py [PORT]`."""

import json
import sys
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any
from urllib.parse import parse_qsl, unquote, urlsplit

PORTS = {
    "ALD": {"name": "Alder Quay", "island": "Great Holm", "population": 4210, "berths": 5},
    "BRK": {"name": "Brackwater", "island": "Great Holm", "population": 1875, "berths": 2},
    "COR": {"name": "Cormorant Bay", "island": "Skerrin", "population": 640, "berths": 1},
    "DUN": {"name": "Dunlin Head", "island": "Farrow", "population": 2390, "berths": 3},
}
WEATHER = {
    "ALD": {"wind_knots": 12, "wave_metres": 0.6},
    "BRK": {"wind_knots": 17, "wave_metres": 1.1},
    "COR": {"wind_knots": 29, "wave_metres": 2.4},
    "DUN": {"wind_knots": 21, "wave_metres": 1.5},
}
VESSELS = {
    "Petrel": {"built": 1998, "passengers": 220, "cars": 34},
    "Grey Seal": {"built": 2011, "passengers": 480, "cars": 76},
    "Tern": {"built": 2019, "passengers": 95, "cars": 0},
}
SAILINGS = [
    dict(zip(("id", "from", "to", "departs", "minutes", "fare", "vessel"), row, strict=True))
    for row in [
        (1, "ALD", "DUN", "07:15", 85, 23, "Grey Seal"),
        (2, "ALD", "DUN", "13:40", 55, 31, "Tern"),
        (3, "ALD", "COR", "09:30", 130, 38, "Petrel"),
        (4, "BRK", "ALD", "08:05", 40, 9, "Tern"),
        (5, "COR", "DUN", "14:20", 70, 19, "Petrel"),
        (6, "DUN", "BRK", "17:50", 95, 26, "Grey Seal"),
    ]
]


def look_up(parts: list[str], query: dict[str, str]) -> Any:
    match parts:
        case ["ports"]:
            return [{"code": code, "name": port["name"]} for code, port in PORTS.items()]
        case ["ports", code]:
            return PORTS[code]
        case ["ports", code, "weather"]:
            return WEATHER[code]
        case ["vessels", name]:
            return VESSELS[name]
        case ["sailings"]:
            ends = {end: query[end] for end in ("from", "to") if end in query}
            if unknown := set(ends.values()) - set(PORTS):
                raise KeyError(min(unknown))
            return [sailing for sailing in SAILINGS if ends.items() <= sailing.items()]
    raise KeyError("/".join(parts))


class Handler(BaseHTTPRequestHandler):
    def do_GET(self) -> None:
        url = urlsplit(self.path)
        try:
            self.reply(200, look_up(list(map(unquote, url.path.strip("/").split("/"))), dict(parse_qsl(url.query))))
        except KeyError as error:
            self.reply(404, f"{error} was not found. Ports go by their codes: {', '.join(PORTS)}.")

    def do_POST(self) -> None:
        try:
            order = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            fare = {sailing["id"]: sailing["fare"] for sailing in SAILINGS}[order["sailing"]]
            self.reply(201, {"booked": True, "total": fare * order["seats"]})
        except (KeyError, TypeError, ValueError):
            self.reply(400, "Give the id of a sailing and a number of seats.")

    def reply(self, status: int, value: Any) -> None:
        self.send_response(status)
        self.send_header("Content-Type", "application/json")
        self.end_headers()
        self.wfile.write(json.dumps(value).encode())


class Server(ThreadingHTTPServer):
    request_queue_size = 256


if __name__ == "__main__":
    with Server(("127.0.0.1", int(sys.argv[1]) if sys.argv[1:] else 8765), Handler) as server:
        print(f"Serving on http://127.0.0.1:{server.server_port}", flush=True)
        with suppress(KeyboardInterrupt):
            server.serve_forever()
