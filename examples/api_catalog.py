"""An agent that finds and calls the APIs of an OpenAPI document. The service here is a small local one."""

import os
from pathlib import Path
from threading import Thread

from ferries.service import Handler, Server

from workings import Agent
from workings.apis import Caller, Catalog

with Server(("127.0.0.1", 0), Handler) as service:
    Thread(target=service.serve_forever, daemon=True).start()

    catalog = Catalog.load(Path(__file__).parent / "ferries")
    tools = catalog.tools(Caller(base_url=f"http://127.0.0.1:{service.server_port}"))
    with Agent(os.getenv("WORKINGS_MODEL"), base_url=os.getenv("WORKINGS_BASE_URL"), tools=tools) as agent:
        print(agent.run("In which year was the vessel Grey Seal built?").answer)

    service.shutdown()
