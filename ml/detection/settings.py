"""All that an admin can tune in detection, put together from what each detector declares."""

from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

from pydantic import BaseModel, Field, IPvAnyNetwork, create_model

from ml.detection.contract import Detector
from ml.detection.registry import DETECTORS


class SiteSettings(BaseModel, extra="forbid", validate_default=True):
    """One group of settings for each behaviour, and the site's own addresses."""

    home_networks: list[IPvAnyNetwork] = Field(
        default=["10.0.0.0/8", "172.16.0.0/12", "192.168.0.0/16", "100.64.0.0/10", "fc00::/7"],  # type: ignore[list-item]
        title="Home networks",
        description="The site's own addresses. Beacons start inside them, and a scan from inside is more severe.",
    )


def settings_model(detectors: Iterable[Detector]) -> type[SiteSettings]:
    groups: dict[str, Any] = {
        each.id: (each.settings, Field(default_factory=each.settings, title=each.settings.model_config.get("title")))
        for each in detectors
    }
    return create_model("BehaviourSettings", __base__=SiteSettings, __doc__=SiteSettings.__doc__, **groups)


if TYPE_CHECKING:
    BehaviourSettings = SiteSettings
else:
    BehaviourSettings = settings_model(DETECTORS)


def without_behaviours(**settings: Any) -> SiteSettings:
    return BehaviourSettings.model_validate({each.id: {"enabled": False} for each in DETECTORS} | settings)
