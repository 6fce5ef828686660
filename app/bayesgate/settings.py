"""Settings, read from BAYESGATE_* environment variables and listed in docs/deployment.md."""

from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field, PositiveFloat, PositiveInt, SecretStr, ValidationError
from pydantic_settings import BaseSettings, NoDecode, SettingsConfigDict

from bayesgate.errors import InvalidError

MB = 2**20
MIN_ADMIN_KEY_LENGTH = 16


def _strip_whitespace(value: object) -> object:
    """Strip a string. A key read from a file often ends in a newline, invalid in an HTTP header."""
    return value.strip() if isinstance(value, str) else value


def _strip_trailing_slash(value: object) -> object:
    return value.removesuffix("/") if isinstance(value, str) else value


def _parse_attribute_models(value: object) -> object:
    """Parse `ATTRIBUTE=model,...` into a dict from Perspective attribute to model name."""
    if not isinstance(value, str):
        return value
    pairs = [[part.strip() for part in pair.split("=")] for pair in value.split(",")]
    if not all(len(pair) == 2 and all(pair) for pair in pairs):
        raise ValueError("expected ATTRIBUTE=model pairs, such as TOXICITY=comments,SPAM=adverts")
    return {attribute.upper(): model for attribute, model in pairs}


class Settings(BaseSettings):
    """The server's configuration. Each field is set by the variable BAYESGATE_<FIELD>."""

    model_config = SettingsConfigDict(env_prefix="BAYESGATE_", env_ignore_empty=True, frozen=True)

    data_dir: Path = Path("bayesgate-data")
    database_url: SecretStr | None = None
    admin_key: Annotated[SecretStr | None, BeforeValidator(_strip_whitespace)] = Field(
        None, min_length=MIN_ADMIN_KEY_LENGTH
    )

    max_post_chars: PositiveInt = 200_000
    max_body_bytes: PositiveInt = 2 * MB
    max_batch_bytes: PositiveInt = 32 * MB
    max_batch_items: PositiveInt = 10_000
    max_body_values: PositiveInt = 2_000_000
    max_reply_bytes: PositiveInt = 64 * MB
    max_upload_bytes: PositiveInt = 512 * MB
    max_labels: PositiveInt = 1_000
    max_columns: PositiveInt = 10_000

    work_bytes: PositiveInt = 256 * MB
    work_wait_seconds: PositiveFloat = 30
    model_cache_bytes: PositiveInt = 1024 * MB
    poll_seconds: PositiveFloat = 0.2
    # Exceeds the number of request threads, so that polling never waits for a connection.
    database_connections: int = Field(50, ge=5)
    database_wait_seconds: PositiveFloat = 30

    job_lease_seconds: PositiveFloat = 8
    job_attempts: PositiveInt = 3
    worker_recycle_bytes: PositiveInt = 512 * MB
    auto_train_delay_seconds: float = Field(0.5, ge=0)
    auto_train_cpu_share: float = Field(0.5, gt=0, le=1)
    auto_train_keep_versions: PositiveInt = 5

    review_queue_size: PositiveInt = 10_000
    review_queue_bytes: PositiveInt = 64 * MB
    review_queue_days: PositiveFloat = 30
    journal_bytes: PositiveInt = 256 * MB

    perspective_models: Annotated[
        dict[str, str], NoDecode, BeforeValidator(_parse_attribute_models)
    ] = {}
    akismet_spam_from: Literal["review", "block"] = "review"
    public_url: str | None = Field(None, pattern=r"^https?://[^\s?#]+$")
    root_path: Annotated[
        str,
        Field(pattern=r"^(/[A-Za-z0-9_~-][A-Za-z0-9_~.-]*)*$"),
        BeforeValidator(_strip_trailing_slash),
    ] = ""

    stall_seconds: PositiveFloat = 30
    keep_alive_seconds: PositiveInt = 75
    drain_seconds: PositiveInt = 20
    log_level: Annotated[Literal["info", "warning", "error"], BeforeValidator(str.lower)] = "info"

    @property
    def max_row_chars(self) -> int:
        """The buffer limit for one row of a file. It fits the longest post, fully escaped."""
        return max(2**22, 16 * self.max_post_chars)

    @property
    def admin_key_file(self) -> Path:
        return self.data_dir / "admin.key"

    @property
    def url_file(self) -> Path:
        return self.data_dir / "server.url"

    @property
    def sqlite_file(self) -> Path:
        return self.data_dir / "bayesgate.db"


def read_settings(**overrides: Any) -> Settings:
    """Read the settings from the environment, with `overrides` taking precedence.

    Raises InvalidError that names each invalid variable but omits its value, which may be secret.
    """
    try:
        return Settings(**overrides)
    except ValidationError as error:
        messages = (
            f"BAYESGATE_{str(failure['loc'][0]).upper()}: {failure['msg']}"
            for failure in error.errors()
        )
        raise InvalidError("invalid_setting", "; ".join(messages)) from None
