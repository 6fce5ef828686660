"""Entry point of `python -m benchmarks.scale DATA`."""

import secrets
from collections.abc import Mapping
from pathlib import Path

import click

from benchmarks.datasets import data_argument, load_text_splits, write_synthetic_dataset
from benchmarks.markdown import print_table
from benchmarks.scale import features, uploads
from benchmarks.scale.console import time_console_pages
from benchmarks.scale.routes import Timings, time_routes
from benchmarks.service import run_service

SECTIONS = ("uploads", "routes", "features")


@click.command(context_settings={"show_default": True})
@data_argument
@click.option(
    "--only", "sections", type=click.Choice(SECTIONS), multiple=True, help="Sections to run."
)
@click.option("--small", "small_count", default=1_000, help="Samples in the small model.")
@click.option("--large", "large_count", default=1_000_000, help="Samples in the large model.")
@click.option(
    "--postgres",
    "postgres_url",
    metavar="URL",
    default="",
    help="An empty Postgres database to use instead of SQLite.",
)
def main(
    data_directory: Path,
    sections: tuple[str, ...],
    small_count: int,
    large_count: int,
    postgres_url: str,
) -> None:
    """Upload synthetic posts derived from davidson in DATA, and time the routes at two sizes."""
    train, test = load_text_splits(data_directory, "davidson")
    sections = sections or SECTIONS
    database_name = "Postgres" if postgres_url else "SQLite"
    prefix = f"scale-{secrets.token_hex(3)}"
    with run_service(database_url=postgres_url) as service:

        def generate_file(row_count: int) -> Path:
            path = service.temporary_directory / f"{row_count}.csv"
            return write_synthetic_dataset(train, row_count, path)

        if "uploads" in sections:
            service.upload_and_train(prefix, train.path)
            service.configure_model(prefix, auto_train=False)
            rows = (
                uploads.measure_upload(
                    service,
                    f"{prefix}-{count}",
                    generate_file(count),
                    serving_model=prefix,
                    traffic=test,
                    postgres_url=postgres_url,
                )
                for count in (large_count // 10, large_count)
            )
            print_table(f"Uploads on {database_name}", uploads.HEADER, rows)

        if "routes" in sections:
            timings_by_count = {}
            for count in (small_count, large_count):
                model = f"{prefix}-{count}"
                if not service.http_client.get(f"/models/{model}").is_success:
                    service.upload_file(model, generate_file(count))
                timings = time_routes(service, model, test.path)
                timings |= time_console_pages(service, model)
                response = service.send_request("DELETE", f"/models/{model}")
                timings["Delete the model"] = response.elapsed.total_seconds()
                timings_by_count[count] = timings
            _print_timings(f"Routes on {database_name}", "samples", timings_by_count)

        if "features" in sections:
            timings_by_count = {
                count: features.time_moderation(
                    service, f"{prefix}-rule{count}", generate_file(count)
                )
                for count in (1_000, 10_000)
            }
            title = f"Moderation on {database_name}"
            _print_timings(title, "rules and queued posts", timings_by_count)
            timings_by_count = {
                count: features.time_file_formats(
                    service, f"{prefix}-rows{count}", generate_file(count)
                )
                for count in (20_000, 200_000)
            }
            _print_timings(f"Formats on {database_name}", "rows", timings_by_count)


def _print_timings(title: str, unit: str, timings_by_count: Mapping[int, Timings]) -> None:
    """Print one column per count, and one row per operation that was timed at every count."""
    columns = list(timings_by_count.values())
    operations = [name for name in columns[0] if all(name in column for column in columns)]
    print_table(
        f"{title}, in milliseconds",
        ["Operation", *(f"{count:,} {unit}" for count in timings_by_count)],
        ([name, *(f"{column[name] * 1000:,.1f}" for column in columns)] for name in operations),
    )


main()
