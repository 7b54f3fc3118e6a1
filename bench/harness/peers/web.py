"""A model behind aiohttp: `python -m harness.peers.web ENGINE MODEL FOLDER PORT PROCESSES`."""

import importlib
import multiprocessing
import sys
from multiprocessing.synchronize import Barrier
from pathlib import Path

import numpy as np
import uvloop
from aiohttp import web

from harness.client import HOST
from harness.model import Infer, Model


def serve(engine: str, model: Model, port: int, loaded: Barrier) -> None:
    infer: Infer = importlib.import_module(f"harness.peers.{engine}").load(model)

    async def answer(request: web.Request) -> web.Response:
        x = (await request.json())["inputs"][0]
        y = infer(np.array(x["data"], np.float32).reshape(x["shape"]))
        return web.json_response({"outputs": [{"name": "y", "data": y.ravel().tolist()}]})

    async def ready(_: web.Request) -> web.Response:
        return web.Response()

    app = web.Application()
    app.add_routes([web.post(f"/v2/models/{model.name}/infer", answer)])
    app.add_routes([web.get("/v2/health/ready", ready)])
    loaded.wait()
    loop = uvloop.new_event_loop()
    web.run_app(app, host=HOST, port=port, reuse_port=True, backlog=512, access_log=None, loop=loop)


def main() -> None:
    engine, name, folder, port, processes = sys.argv[1:]
    arguments = (engine, Model(name, Path(folder)), int(port))
    loaded = multiprocessing.Barrier(int(processes))
    for _ in range(1, int(processes)):
        multiprocessing.Process(target=serve, args=(*arguments, loaded), daemon=True).start()
    serve(*arguments, loaded)


if __name__ == "__main__":
    main()
