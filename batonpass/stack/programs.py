"""Programs that are not Python packages, fetched from conda-forge into the user's cache."""

import shutil
from pathlib import Path

import structlog
from filelock import AsyncFileLock

from batonpass.errors import SetupError
from batonpass.settings import cache_folder

log = structlog.get_logger(__name__)

# Pinned, because the development server does not migrate its database file between versions.
TEMPORAL_CLI_VERSION = "1.7.0"


async def temporal_cli() -> Path:
    if found := shutil.which("temporal"):
        return Path(found)
    return await install("temporalio-cli", TEMPORAL_CLI_VERSION) / "temporal"


async def install(package: str, version: str, folder: Path | None = None) -> Path:
    """Installs a package unless it is cached, and returns the folder of its programs."""
    prefix = (folder or cache_folder()) / f"{package}-{version}"
    complete = prefix / ".complete"
    async with AsyncFileLock(f"{prefix}.lock"):
        if not complete.exists():
            import rattler

            log.info("fetching from conda-forge", package=package, version=version)
            try:
                virtual = rattler.VirtualPackage.detect()
                records = await rattler.solve(
                    ["conda-forge"], [f"{package}=={version}"], virtual_packages=virtual
                )
                await rattler.install(records, prefix, show_progress=False)
            except Exception as error:
                raise SetupError(
                    f"Cannot fetch {package} {version} from conda-forge: {error}. "
                    "Install it, and put it on PATH."
                ) from None
            complete.touch()
    return prefix / "bin"
