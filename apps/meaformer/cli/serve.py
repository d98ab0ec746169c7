from importlib.util import find_spec
from pathlib import Path
from typing import Annotated

from typer import Option

from meaformer.cli._options import DeviceOption, ModelOption
from meaformer.lib.core.errors import InputError


def command(
    studies: Annotated[
        str, Option(help="A folder of DICOM or NIfTI files, or the URL of a DICOMweb archive.")
    ],
    port: Annotated[int, Option(min=0, max=65535, help="0 takes any free port.")] = 8000,
    workspace: Annotated[Path, Option(help="Where reads and models are kept.")] = Path("workspace"),
    model: ModelOption = None,
    device: DeviceOption = None,
    cache_mb: Annotated[int, Option(min=1, help="Memory for open scans.")] = 2048,
    retrain_after: Annotated[
        int, Option(min=0, help="Train again after this many new labels; 0 never does.")
    ] = 20,
    retrain_updates: Annotated[
        int, Option(min=1, help="The length of each retraining, in batches.")
    ] = 1500,
    host: Annotated[
        str, Option(help="Any but loopback needs MEAFORMER_TOKEN or --oidc-issuer.")
    ] = "127.0.0.1",
    allow_host: Annotated[
        list[str] | None, Option(help="A name that readers reach this server by.")
    ] = None,
    allow_origin: Annotated[
        list[str] | None, Option(help="The origin of a site's own OHIF.")
    ] = None,
    oidc_issuer: Annotated[str, Option(help="The URL of an OpenID Connect provider.")] = "",
    oidc_client: Annotated[str, Option(help="This server's client id there.")] = "meaformer",
    certificate: Annotated[Path | None, Option(exists=True, help="A PEM file, for HTTPS.")] = None,
    key: Annotated[Path | None, Option(exists=True, help="The certificate's key.")] = None,
) -> None:
    """Serve OHIF, 3D Slicer and other MONAI Label clients."""
    if not find_spec("monailabel"):
        raise InputError('The server is not installed. Run: pip install "meaformer[server]"')
    from meaformer.server.settings import Settings

    conf = {
        "workspace": str(workspace),
        "model": str(model or ""),
        "device": device or "",
        "cache_mb": str(cache_mb),
        "retrain_after": str(retrain_after),
        "retrain_updates": str(retrain_updates),
        "allow_host": ",".join([*(allow_host or []), host]),
        "allow_origin": ",".join(allow_origin or []),
        "oidc_issuer": oidc_issuer,
        "oidc_client": oidc_client,
    }
    # A refusal need not wait the seconds that MONAI Label takes to load.
    Settings.from_conf(studies, conf)
    from meaformer.server.launch import serve

    def announce(url: str) -> None:
        print(f"MeaFormer is at {url} and saves to {workspace}. Ctrl+C stops it.", flush=True)

    serve(studies, conf, host, port, (certificate, key), announce)
