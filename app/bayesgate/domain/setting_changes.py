"""The record of one change to a model's rules or policy."""

from dataclasses import dataclass
from typing import Any, Literal

Setting = Literal["rules", "policy"]


@dataclass(frozen=True, slots=True)
class SettingChange:
    """The difference that one request made to a setting, as JSON values.

    For `rules`, the values are the lists of removed and of added rules. For `policy`, they are the
    changed fields before and after the change, or None where the model has no policy.
    """

    id: int
    setting: Setting
    actor: str | None
    at: float
    old_value: Any
    new_value: Any
    action: Literal["change_setting"] = "change_setting"
