"""What `meaformer serve` and MONAI Label's own launcher tell the app."""

import ipaddress
import os
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Self

from meaformer.lib.core.errors import InputError

MIN_TOKEN_LENGTH = 16


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host.removeprefix("::ffff:")).is_loopback
    except ValueError:
        return host == "localhost"


def _from_environment(name: str) -> str:
    """Secrets come from the environment, where other users of the computer cannot list them."""
    return field(default_factory=lambda: os.environ.get(name, ""), repr=False)


@dataclass(frozen=True)
class Settings:
    studies: str = field(repr=False)
    workspace: Path = Path("workspace")
    model: Path | None = None
    device: str | None = None
    cache_mb: int = 2048
    retrain_after: int = 20
    retrain_updates: int = 1500
    allow_host: tuple[str, ...] = ()
    allow_origin: tuple[str, ...] = ()
    oidc_issuer: str = ""
    oidc_client: str = "meaformer"
    token: str = _from_environment("MEAFORMER_TOKEN")
    oidc_secret: str = _from_environment("MEAFORMER_OIDC_SECRET")
    archive_user: str = _from_environment("MONAI_LABEL_DICOMWEB_USERNAME")
    archive_password: str = _from_environment("MONAI_LABEL_DICOMWEB_PASSWORD")
    archive_token: str = _from_environment("MEAFORMER_ARCHIVE_TOKEN")

    def __post_init__(self) -> None:
        if 0 < len(self.token) < MIN_TOKEN_LENGTH:
            raise InputError(
                f"MEAFORMER_TOKEN is too easy to guess. Give it {MIN_TOKEN_LENGTH} characters or "
                "more, such as the output of `openssl rand -hex 16`."
            )
        if "*" in self.allow_origin + self.allow_host:
            raise InputError("Name each host and origin to allow: * would let any web page in.")
        if not self.is_remote and not Path(self.studies).is_dir():
            raise InputError(
                f"{self.studies} is not a folder. Give a folder of scans or a DICOMweb URL."
            )
        for host in self.allow_host:
            self.check_reachable_at(host)

    def check_reachable_at(self, host: str) -> None:
        if not is_loopback(host) and not self.requires_login:
            raise InputError(
                f"At {host}, other computers could read every scan. Set a token in "
                "MEAFORMER_TOKEN, or give --oidc-issuer."
            )

    @property
    def is_remote(self) -> bool:
        return self.studies.lower().startswith(("http://", "https://"))

    @property
    def requires_login(self) -> bool:
        return bool(self.token or self.oidc_issuer)

    @classmethod
    def from_conf(cls, studies: str, conf: Mapping[str, str]) -> Self:
        """Read MONAI Label's `--conf NAME VALUE` pairs. Lists are joined by commas."""

        def listed(text: str) -> tuple[str, ...]:
            return tuple(filter(None, text.replace(",", " ").split()))

        parsers = {
            "workspace": Path,
            "model": Path,
            "device": str,
            "cache_mb": int,
            "retrain_after": int,
            "retrain_updates": int,
            "allow_host": listed,
            "allow_origin": listed,
            "oidc_issuer": str,
            "oidc_client": str,
        }
        given = {name: parse(conf[name]) for name, parse in parsers.items() if conf.get(name)}  # type: ignore[operator]
        return cls(studies, **given)
