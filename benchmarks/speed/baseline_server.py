"""Serve a baseline through async FastAPI routes, on the service's uvicorn with no access log."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import click
import uvicorn
from fastapi import FastAPI
from pydantic import BaseModel
from sklearn.naive_bayes import GaussianNB
from starlette.types import ASGIApp, Receive, Scope, Send

from benchmarks import baselines
from benchmarks.datasets import read_tabular_dataset, read_text_dataset


class Item(BaseModel):
    id: str | None = None
    text: str = ""
    features: list[float] | None = None


class Batch(BaseModel):
    items: list[Item]


def create_app(predictor: baselines.Predictor) -> ASGIApp:
    app = FastAPI()

    def predict_items(items: list[Item]) -> list[dict[str, Any]]:
        rows = predictor([item.features or item.text for item in items])
        return [{"label": baselines.get_top_label(row), "probabilities": row} for row in rows]

    @app.post("/classify")
    async def classify_item(item: Item) -> dict[str, Any]:
        return predict_items([item])[0]

    @app.post("/classify/batch")
    async def classify_batch(batch: Batch) -> dict[str, Any]:
        return {"results": predict_items(batch.items)}

    @app.get("/readyz")
    async def check_readiness() -> None:
        return

    return app


async def send_empty_response(scope: Scope, receive: Receive, send: Send) -> None:
    """Respond with `{}`. This ASGI application gives an upper bound on uvicorn's throughput."""
    await receive()
    headers = [(b"content-length", b"2")]
    await send({"type": "http.response.start", "status": 200, "headers": headers})
    await send({"type": "http.response.body", "body": b"{}"})


def _fit_gaussian_nb(training_path: Path) -> baselines.Predictor:
    dataset = read_tabular_dataset(training_path)
    return baselines.fit_estimator(GaussianNB(), dataset.rows, dataset.labels)


_APP_FACTORIES: dict[str, Callable[[Path], ASGIApp]] = {
    "fastText": lambda path: create_app(baselines.FastTextPredictor(read_text_dataset(path))),
    "MultinomialNB": lambda path: create_app(baselines.fit_multinomial_nb(read_text_dataset(path))),
    "GaussianNB": lambda path: create_app(_fit_gaussian_nb(path)),
    "no-op": lambda _: send_empty_response,
}


@click.command()
@click.argument("baseline_name", type=click.Choice(_APP_FACTORIES))
@click.argument("training_path", type=click.Path(path_type=Path))
@click.option("--port", type=int, required=True)
def main(baseline_name: str, training_path: Path, port: int) -> None:
    app = _APP_FACTORIES[baseline_name](training_path)
    uvicorn.run(app, host="127.0.0.1", port=port, access_log=False, lifespan="off")


if __name__ == "__main__":
    main()
